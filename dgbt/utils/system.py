"""The CPUs, memory and scratch disk available to this process, including the limits of its container.

`dask.system` is not used: it ignores parent control groups and the memory in use, and importing Dask is slow.
"""

import math
import os
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from dgbt.errors import ResourceError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")

# Each tuple has the names of cgroup v2, followed by those of v1.
_CPU_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
_MEMORY_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_UNRECLAIMABLE_MEMORY_KEYS = ("anon", "shmem", "total_rss", "total_shmem")


@cache
def get_cpu_count() -> int:
    """Return the number of CPUs that the process's affinity mask and control groups allow it to use."""
    n_cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for cgroup in _find_cgroups("cpu"):
        match _read_integers(cgroup, _CPU_QUOTA_FILES):
            case [quota, period]:
                n_cpus = min(n_cpus, math.ceil(quota / period))
    return n_cpus


def get_available_memory() -> int:
    """Return the number of bytes that the process can still allocate, on the machine and in its control groups."""
    cgroup_free_bytes = (limit - _get_unreclaimable_memory(cgroup) for cgroup, limit in _get_memory_limits().items())
    return int(min([psutil.virtual_memory().available, *cgroup_free_bytes]))


def get_resident_memory() -> int:
    """Return the resident set size of the process, in bytes."""
    return int(psutil.Process().memory_info().rss)


def get_scratch_directory(cache_dir: Path | None, default: str | None = None) -> Path:
    """Return the directory for temporary files.

    It is `cache_dir` if that is set, and otherwise a disk-backed equivalent of `default` or of the system's temporary
    directory. Creates `cache_dir`, and raises ResourceError if it is not writable.
    """
    if cache_dir is None:
        return get_disk_backed_directory(Path(default or tempfile.gettempdir()))
    directory = cache_dir.expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise ResourceError(
            f"Cannot write to cache_dir={str(cache_dir)!r}: {error.strerror}. Use a writable directory on a local disk."
        ) from None
    return directory


@cache
def get_disk_backed_directory(directory: Path) -> Path:
    """Return `directory`, or /var/tmp if `directory` is on a file system in memory, as /tmp often is."""
    resolved_directory = directory.resolve()
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if resolved_directory.is_relative_to(mount.mountpoint)
    ]
    # Of several mounts on the same mount point, the last one is visible.
    innermost_mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    is_in_memory = innermost_mount is not None and innermost_mount.fstype in ("tmpfs", "ramfs")
    return Path("/var/tmp") if is_in_memory and os.access("/var/tmp", os.W_OK) else directory


def _find_cgroups(controller: str) -> Iterator[Path]:
    """Yield the directories of the process's control groups for `controller`, and of their ancestors.

    The limits of an ancestor apply to the process too.
    """
    if not _CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # the line of cgroup v2 lists no controllers
            cgroup = Path(name.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / directory for directory in (cgroup, *cgroup.parents))


def _read_integers(cgroup: Path, file_names: tuple[str, ...]) -> list[int]:
    """Return the integers in those of the files that exist. "max" and -1, which mean no limit, are skipped."""
    paths = [cgroup / name for name in file_names]
    tokens = [token for path in paths if path.exists() for token in path.read_text().split()]
    return [int(token) for token in tokens if token.isdigit()]


@cache
def _get_memory_limits() -> dict[Path, int]:
    """Return the limit in bytes of each control group whose limit is below the machine's memory."""
    total_bytes = psutil.virtual_memory().total
    limits = {
        cgroup: min(_read_integers(cgroup, _MEMORY_LIMIT_FILES), default=total_bytes)
        for cgroup in _find_cgroups("memory")
    }
    return {cgroup: limit for cgroup, limit in limits.items() if limit < total_bytes}


def _get_unreclaimable_memory(cgroup: Path) -> int:
    """Return the bytes in use in `cgroup`, excluding the page cache, which the kernel can reclaim."""
    statistics = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    return sum(int(statistics.get(key, 0)) for key in _UNRECLAIMABLE_MEMORY_KEYS)
