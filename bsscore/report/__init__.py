"""Presents a comparison: as a player, a table and spectrograms, and as exported files."""

from bsscore.report.page import offline_html, render_notebook_html

__all__ = ["offline_html", "render_notebook_html"]
