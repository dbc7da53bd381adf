"""Memory and CPU limits, read from a simulated /proc and cgroup tree."""

import sys
from types import SimpleNamespace

import pytest

from flappy_gym import resources

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither cgroups nor rlimits")


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def create(membership, mounts, files):
        lines = [
            f"36 27 0:32 {root} {tmp_path / name} rw shared:9 - {kind} none {options}"
            for name, root, kind, options in mounts
        ]
        for name, text in (files | {"proc/cgroup": membership, "proc/mountinfo": "\n".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(resources, "PROC_DIRECTORY", tmp_path / "proc")
        monkeypatch.setattr("os.process_cpu_count", lambda: 64)

    return create


@requires_posix
def test_limits_of_ancestor_cgroups_apply(create_cgroups):
    files = {
        "v2/slurm/memory.max": 9_000_000,
        "v2/slurm/job/memory.max": 5_000_000,
        "v2/slurm/job/task/memory.max": "max",
        "v2/slurm/other_job/memory.max": 1000,
        "v2/slurm/job/cpu.max": "250000 100000",
        "v2/slurm/job/task/cpu.max": "max 100000",
    }
    create_cgroups("0::/slurm/job/task", [("v2", "/", "cgroup2", "rw")], files)
    assert (resources.get_memory_limit(), resources.get_cpu_count()) == (5_000_000, 3)
    resources.require_memory("a buffer", 5_000_000)
    with pytest.raises(MemoryError, match=r"a buffer needs 2\.0 GB"):
        resources.require_memory("a buffer", 2 * 10**9)


@pytest.mark.parametrize(("quota", "expected"), [(50_000, 1), (-1, 64)])
@requires_posix
def test_cgroup_v1_limits_apply_in_a_container(create_cgroups, quota, expected):
    mounts = [("memory", "/docker/a", "cgroup", "rw,memory"), ("cpu", "/docker/a", "cgroup", "rw,cpu,cpuacct")]
    files = {
        "memory/memory.limit_in_bytes": 7_000_000,
        "cpu/cpu.cfs_quota_us": quota,
        "cpu/cpu.cfs_period_us": 100_000,
    }
    create_cgroups("4:memory:/docker/a\n3:cpuset:/b\n2:cpu,cpuacct:/docker/a", mounts, files)
    assert (resources.get_memory_limit(), resources.get_cpu_count()) == (7_000_000, expected)


@requires_posix
def test_the_address_space_limit_applies(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda kind: (3_000_000, -1))
    assert resources.get_memory_limit() == 3_000_000


def test_the_limit_on_windows_is_the_physical_memory(monkeypatch):
    def get_memory_status(status):
        assert status[0] == 64
        status[1] = 8 * 10**9

    monkeypatch.setattr(resources, "sys", SimpleNamespace(platform="win32"))
    windll = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=get_memory_status))
    monkeypatch.setattr("ctypes.windll", windll, raising=False)
    assert resources.get_memory_limit() == 8 * 10**9
