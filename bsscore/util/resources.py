"""The CPUs and memory that this process may use: the host's, or less in a container or a Slurm job.

psutil reports the host. Dask reads one control group, but Slurm and systemd also limit its ancestors.
"""

import math
import os
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# (limit, usage, the keys in memory.stat of the reclaimable page cache), for cgroup v2 and v1
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
)
_MEBIBYTE = 2**20


@cache
def get_cpu_count() -> int:
    """Return the number of CPUs that the affinity mask, the cgroup quotas and the Slurm allocation allow."""
    # Slurm allocates CPUs even where it is not configured to enforce the allocation.
    counts = [os.process_cpu_count() or 1, *_read_variables("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")]
    for directory in _list_cgroups("cpu"):
        quota = _read_integers(directory / "cpu.max") or [
            *_read_integers(directory / "cpu.cfs_quota_us"),
            *_read_integers(directory / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:  # an unlimited quota is "max" or -1
            counts.append(math.ceil(quota[0] / quota[1]))
    return max(1, min(counts))


@cache
def get_total_memory_bytes() -> int:
    """Return the physical memory, or the lowest cgroup or Slurm limit if that is lower."""
    limits = [int(psutil.virtual_memory().total)]
    for directory in _list_cgroups("memory"):
        limits += [limit for name, _, _ in _MEMORY_FILES for limit in _read_integers(directory / name)]
    slurm_limits_mib = _read_variables("SLURM_MEM_PER_NODE") or [
        mib * count
        for mib in _read_variables("SLURM_MEM_PER_CPU")
        for count in _read_variables("SLURM_CPUS_ON_NODE")
    ]
    return min(limits + [mib * _MEBIBYTE for mib in slurm_limits_mib])


def get_available_memory_bytes() -> int:
    """Return the memory that can be allocated now, within every limit. The page cache counts as free."""
    available = [int(psutil.virtual_memory().available), get_total_memory_bytes()]
    for directory in _list_cgroups("memory"):
        for limit_name, usage_name, cache_keys in _MEMORY_FILES:
            values = _read_integers(directory / limit_name) + _read_integers(directory / usage_name)
            if len(values) == 2:
                words = _read_text(directory / "memory.stat").split()
                statistics = dict(zip(words[::2], words[1::2], strict=False))
                available.append(
                    values[0] - values[1] + sum(int(statistics.get(key, 0)) for key in cache_keys)
                )
    return max(0, min(available))


def _list_cgroups(controller: str) -> list[Path]:
    """Return this process's control groups for `controller`, and all their ancestors."""
    directories = [CGROUP_ROOT, CGROUP_ROOT / controller]
    for line in _read_text(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # cgroup v2 has one unnamed hierarchy
            group = PurePosixPath(path.lstrip("/"))
            directories += [CGROUP_ROOT / controllers / part for part in (group, *group.parents)]
    return directories


def _read_variables(*names: str) -> list[int]:
    return _parse_positive_integers([os.environ.get(name, "") for name in names])


def _read_integers(path: Path) -> list[int]:
    return _parse_positive_integers(_read_text(path).split())


def _parse_positive_integers(words: list[str]) -> list[int]:
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # another operating system, or a controller that is not enabled
        return ""
