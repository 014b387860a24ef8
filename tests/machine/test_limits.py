"""Containers, Slurm's control groups, and disks without locks."""

import errno
import fcntl
import os

import pytest
from conftest import call_script

import pretrain
from visual_curricula.machine import disk, hardware, limits, threads
from visual_curricula.machine.messages import UserError

MACHINES = {  # /proc/self/cgroup, the files under /sys/fs/cgroup, and the bytes and cores that they allow
    "docker, version 2": ("0::/", {"memory.max": "2000", "cpu.max": "250000 100000"}, 2000, 3),
    "docker, version 1, which shows a path that it does not mount": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc",
        {
            "memory/memory.limit_in_bytes": "3000",
            "cpu,cpuacct/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
        3000,
        1,
    ),
    "slurm, version 2, with the limit on the job above the task": (
        "0::/slurm/job_7/step_0/task_0",
        {
            "slurm/job_7/memory.max": "4000",
            "slurm/job_7/step_0/memory.max": "5000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/cpu.max": "max 100000",
            "slurm/job_8/memory.max": "1",
        },
        4000,
        64,
    ),
    "version 1 with no limits": (
        "4:memory:/user\n1:cpu:/\n0::/",
        {
            "memory/user/memory.limit_in_bytes": "9223372036854771712",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
        },
        None,
        64,
    ),
    "not Linux": (None, {}, None, 64),
}


@pytest.mark.parametrize("name", MACHINES)
def test_memory_and_cores_are_the_least_that_any_enclosing_group_allows(name, tmp_path, monkeypatch):
    membership, files, memory, cores = MACHINES[name]
    for path, text in (files | ({"membership": membership} if membership else {})).items():
        disk.write_text(tmp_path / path, text + "\n")
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert hardware.memory() == (memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    assert threads.cores() == cores


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
@pytest.mark.parametrize(("folder", "setting"), [("run", "--out"), ("cache", "VISUAL_CURRICULA_CACHE")])
def test_a_disk_without_locks_is_named_with_the_setting_that_moves_off_it(
    number, folder, setting, film, tmp_path, monkeypatch
):
    def lockf(file, how):
        if file.name.startswith(str(tmp_path / folder)):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "lockf", lockf)
    monkeypatch.setenv("VISUAL_CURRICULA_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UserError, match=f"{tmp_path / folder}.* has no file locks.*Put {setting} on another disk"):
        call_script(pretrain, "--preset smoke --data", film, "--out", tmp_path / "run")
