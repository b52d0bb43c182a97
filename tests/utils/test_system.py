"""Tests of reading a container's CPU and memory limits."""

import pytest

from dgbt.utils import system

CGROUP_V2_FILES = {
    "membership": "0::/pod/box",
    "pod/cpu.max": "50000 100000",
    "pod/box/cpu.max": "max 100000",
    "pod/box/memory.max": "max",
    "pod/memory.max": "9000",
    "pod/memory.stat": "anon 2000\nfile 5000",
}
CGROUP_V1_FILES = {
    "membership": "4:memory:/unmounted\n2:cpu,cpuacct:/",
    "cpu,cpuacct/cpu.cfs_quota_us": "50000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "9000",
    "memory/memory.stat": "total_rss 2000\ntotal_cache 5000",
}


@pytest.mark.parametrize("files", [CGROUP_V2_FILES, CGROUP_V1_FILES], ids=["v2", "v1"])
def test_cgroup_limits_bound_cpu_count_and_memory(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(system, "_get_memory_limits", system._get_memory_limits.__wrapped__)
    assert system.get_cpu_count.__wrapped__() == 1
    assert system.get_available_memory() == 7000
