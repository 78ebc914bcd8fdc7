"""Demos: a comparison with a title and notes, as one file that opens without recomputing."""

from bsscore.demos.file import SUFFIX, Demo, estimate_demo_bytes, read_demo, write_demo

__all__ = ["SUFFIX", "Demo", "estimate_demo_bytes", "read_demo", "write_demo"]
