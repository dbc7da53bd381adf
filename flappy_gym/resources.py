"""The memory and CPU limits of this process: the machine's, its cgroups' (Docker, Slurm) and its rlimits."""

import ctypes
import functools
import math
import os
import sys
from pathlib import Path, PurePosixPath

PROC_DIRECTORY = Path("/proc/self")


def get_cpu_count() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quotas allow, rounded up."""
    count = os.process_cpu_count() or 1
    for directory in _find_cgroup_directories("cpu", PROC_DIRECTORY):
        values = _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(values) == 2:  # an unlimited quota is "max" or -1
            count = min(count, math.ceil(values[0] / values[1]))
    return count


def get_memory_limit() -> float:
    """Return the lowest limit on this process's memory, in bytes."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its size in bytes, then ullTotalPhys
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for directory in _find_cgroup_directories("memory", PROC_DIRECTORY):
        limits += _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def require_memory(description: str, size: int) -> None:
    """Raise MemoryError if `size` bytes, for the object that `description` names, exceed the memory limit."""
    if size > (limit := get_memory_limit()):
        raise MemoryError(f"{description} needs {size / 1e9:,.1f} GB; the memory limit is {limit / 1e9:,.1f} GB")


@functools.cache
def _find_cgroup_directories(controller: str, proc_directory: Path) -> list[Path]:
    """Return this process's cgroup (v1 and v2) for `controller`, and its ancestors, whose limits apply too."""
    groups = {}
    for line in _read_text(proc_directory / "cgroup").splitlines():
        _, controllers, group_path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group_path)
    directories = []
    for line in _read_text(proc_directory / "mountinfo").splitlines():
        _, _, _, root, mount_point, *_, filesystem, _, options = line.split(" ")
        if filesystem in groups and (filesystem == "cgroup2" or controller in options.split(",")):
            group = groups[filesystem]
            relative = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            directories += [Path(mount_point, ancestor) for ancestor in (relative, *relative.parents)]
    return directories


def _read_integers(directory: Path, *filenames: str) -> list[int]:
    return [int(word) for name in filenames for word in _read_text(directory / name).split() if word.isdigit()]


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
