"""Sweeps on a real one-node Slurm, which listens on loopback only."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from tiny_runs import TINY, TINY_FLAGS, assert_same_run

from flappy_agents import plugins, train
from flappy_agents.sweep import Job, run_on_slurm, run_sweep, slurm
from flappy_gym.heuristics import registry

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MaxArraySize=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP PriorityTier=1
PartitionName=hidden Nodes=ALL Hidden=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2 PreemptMode=OFF
"""

# The heuristic is slow while the file `slow` exists, so that a test can interrupt a run at its own pace.
PLUGIN = """
import os
import time

from flappy_gym.heuristics import register_heuristic


def flap_when_low(state):
    if os.path.exists(os.path.join(os.path.dirname(__file__), "slow")):
        time.sleep(0.001)
    return int(state[0] > 300)


register_heuristic("flap-when-low", flap_when_low)
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def run_command(*command):
    return slurm.run_slurm_command(*map(str, command)).stdout


@pytest.fixture(scope="module")
def cluster():
    if (
        os.name != "posix"
        or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch")))
        or os.geteuid()
    ):
        pytest.skip("needs root, and Slurm with munge")
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # a socket's path must be short
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            ports = first.getsockname()[1], second.getsockname()[1]
        host = socket.gethostname().split(".")[0]
        (home / "slurm.conf").write_text(
            SLURM_CONF.format(host=host, ports=ports, home=home, user=getpass.getuser())
        )
        (home / "munge.key-file").write_bytes(os.urandom(128))
        monkeypatch = stack.enter_context(pytest.MonkeyPatch.context())
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        monkeypatch.setattr(slurm, "POLL_INTERVAL_SECONDS", 0)

        def start_daemon(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate)

        files = [f"--{name}={home}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")]
        start_daemon("munged", "-F", "--force", *files)
        wait_until((home / "munge.socket").exists)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: "idle" in run_command("sinfo", "--noheader"))
        yield


@pytest.fixture(autouse=True)
def empty_queue(cluster):
    """Waits for a test's tasks, which outlive their results by a moment."""
    yield
    run_command("scancel", "--me")
    wait_until(lambda: not run_command("squeue", "--all", "--noheader"))


def test_sweep_larger_than_max_array_size_runs_on_a_hidden_partition(run_cli, runs, tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    out = tmp_path / "a b %j $HOME"
    flags = ["--vary", "decay", 0.99, "--seeds", 0, 1, 2, "--slurm", "--partition", "hidden", "--out", out]
    assert "3 runs are finished" in run_cli("sweep", *TINY_FLAGS, *flags)
    assert_same_run(out / "thesis-A0,decay=0.99/seed-0", runs / "reinforce")
    assert len(list(out.glob("slurm/*.log"))) == 3


def test_workers_limits_all_arrays_together_and_closing_cancels_them(tmp_path, monkeypatch):
    monkeypatch.setenv("SCANCEL_PARTITION", "urgent")
    jobs = [Job(TINY["reinforce"], tmp_path / str(index)) for index in range(4)]
    with contextlib.closing(
        run_on_slurm(jobs, tmp_path, workers=1, sbatch_options={"begin": "now+1hour"})
    ) as batches:
        assert next(batches) == {}
        first_id, second_id = sorted(set(run_command("squeue", "--noheader", "-o%F").split()), key=int)
        first, second = (run_command("scontrol", "show", "job", job_id) for job_id in (first_id, second_id))
    assert "ArrayTaskThrottle=1" in first
    assert f"Dependency=afterany:{first_id}" in second
    assert not run_command("squeue", "--noheader")


def test_run_survives_time_limits_and_preemption(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_loaded_plugins", [])
    monkeypatch.setattr(registry, "_HEURISTICS", dict(registry._HEURISTICS))
    (tmp_path / "slow_advice.py").write_text(PLUGIN)
    plugins.load_plugin(tmp_path / "slow_advice.py")
    job = Job(TINY["reinforce"].replace(heuristic="flap-when-low", games=600), tmp_path / "run")
    train(job.config, tmp_path / "uninterrupted")
    (tmp_path / "slow").touch()

    def send_warning(job_id):
        run_command("scancel", "--batch", "--signal=USR2", job_id)
        wait_until(lambda: "PENDING" in run_command("squeue", "--noheader", "-o%T"))
        # Shortens Slurm's delay of two minutes. Within the same second, slurmd would reject the credential.
        run_command("scontrol", "update", f"JobId={job_id}", "StartTime=now+2")

    def preempt(_):
        run_command("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")

    interruptions = [send_warning] * 4 + [preempt]
    log_directory, saved_progress = tmp_path / "logs", [0]

    def read_logs():
        return "".join(path.read_text() for path in sorted(log_directory.glob("*.log")))

    def interrupt_run(*_):
        if not interruptions:
            (tmp_path / "slow").unlink(missing_ok=True)
        elif job.get_progress() > saved_progress[-1]:
            interruptions.pop(0)(run_command("squeue", "--noheader", "-pmain", "-o%i").strip())
            wait_until(lambda: read_logs().count("saved on") == len(saved_progress))
            saved_progress.append(job.get_progress())

    assert run_sweep([job], lambda jobs: run_on_slurm(jobs, log_directory), interrupt_run) == {}
    assert (read_logs().count("saved on SIGUSR2"), read_logs().count("saved on SIGTERM")) == (4, 1)
    assert "PREEMPTION" in read_logs()
    assert_same_run(job.output_directory, tmp_path / "uninterrupted")


def test_rejected_and_cancelled_jobs_are_reported(run_cli_expecting_error, tmp_path):
    flags = ["--slurm", "--partition", "nowhere", "--out", tmp_path]
    assert "invalid partition" in run_cli_expecting_error("sweep", *TINY_FLAGS, *flags)
    job = Job(TINY["reinforce"], tmp_path / "run")
    failures = run_sweep(
        [job],
        lambda jobs: run_on_slurm(jobs, tmp_path, sbatch_options={"begin": "now+1hour"}),
        lambda *_: run_command("scancel", "--me"),
    )
    assert "ended in state CANCELLED" in failures[job]


def test_run_that_times_out_without_progress_fails(tmp_path, monkeypatch):
    def report_timeouts():
        job_ids = run_command("squeue", "--noheader", "-o%i").split()
        run_command("scancel", "--me")
        return dict.fromkeys(job_ids, "TIMEOUT")

    monkeypatch.setattr(slurm, "query_states", report_timeouts)
    job = Job(TINY["reinforce"], tmp_path / "run")
    failures = run_sweep([job], lambda jobs: run_on_slurm(jobs, tmp_path, sbatch_options={"begin": "now+1hour"}))
    assert "no progress in 3 tasks: raise minutes" in failures[job]
