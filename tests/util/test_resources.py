import os

import pytest

from bsscore.util import resources
from bsscore.util.limits import get_limits
from bsscore.util.threads import get_thread_count

CGROUP_LAYOUTS = {
    "container": {
        "membership": "0::/",
        "cpu.max": "250000 100000",
        "memory.max": "8000000",
        "memory.current": "7000000",
        "memory.stat": "anon 5000000\ninactive_file 2000000",
    },
    "slurm with cgroup v2": {
        "membership": "0::/job_7/step_0",
        "job_7/step_0/cpu.max": "max 100000",
        "job_7/step_0/memory.max": "max",
        "job_7/cpu.max": "300000 100000",
        "job_7/memory.max": "8000000",
        "job_7/memory.current": "5000000",
    },
    "slurm with cgroup v1": {
        "membership": "4:memory:/job_7/step_0\n3:cpu,cpuacct:/job_7",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/job_7/cpu.cfs_quota_us": "300000",
        "cpu,cpuacct/job_7/cpu.cfs_period_us": "100000",
        "memory/job_7/memory.limit_in_bytes": "8000000",
        "memory/job_7/memory.usage_in_bytes": "5000000",
    },
}


@pytest.fixture(autouse=True)
def large_host(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    for name in list(os.environ):
        if name.startswith(("SLURM_", "BSSCORE_")):
            monkeypatch.delenv(name)
    for function in (resources.get_cpu_count, resources.get_total_memory_bytes):
        function.cache_clear()
    yield
    for function in (resources.get_cpu_count, resources.get_total_memory_bytes):
        function.cache_clear()


@pytest.mark.parametrize("layout", CGROUP_LAYOUTS)
def test_threads_and_memory_follow_the_control_group(layout, tmp_path):
    for name, text in CGROUP_LAYOUTS[layout].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (get_thread_count(), get_limits().memory_bytes) == (3, 6_000_000)
    assert resources.get_available_memory_bytes() == 3_000_000


def test_slurm_allocation_applies_without_a_control_group(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "10")
    assert (resources.get_cpu_count(), resources.get_total_memory_bytes()) == (4, 40 * 2**20)
