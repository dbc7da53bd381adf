"""Slurm sweeps against mock commands, for the failures and the set-ups that one real node cannot show."""

import contextlib
import itertools
import subprocess

import pytest
from tiny_runs import TINY

from flappy_agents.errors import RunError
from flappy_agents.sweep import Job, run_on_slurm, slurm

TIMEOUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
UNREACHABLE = "sbatch: error: Batch job submission failed: Unable to contact slurm controller (connect failure)"


class MockSlurm:
    """Accepts jobs on `cluster`, by default the local one. `errors` has the stderr of sbatch's next calls."""

    def __init__(self):
        self.states, self.errors, self.submissions, self.cluster = {}, [], [], None

    def run_command(self, program, *flags):
        output, is_selected = "", not self.cluster or f"--clusters={self.cluster}" in flags
        if program == "sbatch":
            if self.errors:
                return subprocess.CompletedProcess(program, 1, "", self.errors.pop(0))
            self.submissions.append(flags)
            self.states[job_id := str(len(self.submissions))] = "PENDING"
            output = f"{job_id};{self.cluster}\n" if self.cluster else f"{job_id}\n"
        elif program == "squeue" and is_selected:
            output = "CLUSTER: name\n" + "".join(f"{job_id} {state}\n" for job_id, state in self.states.items())
        elif program == "scancel" and is_selected:
            self.states |= {job_id: "CANCELLED" for job_id in flags if job_id in self.states}
        return subprocess.CompletedProcess(program, 0, output, "")


@pytest.fixture
def mock_slurm(monkeypatch):
    mock = MockSlurm()
    monkeypatch.setattr(slurm, "run_slurm_command", mock.run_command)
    monkeypatch.setattr(slurm, "POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("time.sleep", lambda _: None)
    return mock


@pytest.fixture
def batches(mock_slurm, tmp_path):
    with contextlib.closing(run_on_slurm([Job(TINY["ppo"], tmp_path / "run")], tmp_path / "logs")) as generator:
        assert next(generator) == {}
        yield generator


def poll_slurm(batches, count):
    return [message for batch in itertools.islice(batches, count) for message in batch.values()]


def test_job_on_another_cluster_is_followed_and_cancelled(mock_slurm, tmp_path):
    mock_slurm.cluster = "remote"
    batches = run_on_slurm([Job(TINY["ppo"], tmp_path / "run")], tmp_path / "logs")
    assert not poll_slurm(batches, 3)
    batches.close()
    assert mock_slurm.states == {"1": "CANCELLED"}


def test_overlapping_update_gets_its_own_cpu(mock_slurm, batches):
    assert "--cpus-per-task=2" in mock_slurm.submissions[0]


@pytest.mark.parametrize("error", [TIMEOUT, UNREACHABLE])
def test_resubmission_survives_a_controller_outage(mock_slurm, batches, error):
    mock_slurm.states["1"], mock_slurm.errors = "PREEMPTED", [error] * 3
    assert not poll_slurm(batches, 6)
    assert mock_slurm.states["2"] == "PENDING"


def test_permanent_outage_ends_the_sweep(mock_slurm, batches):
    mock_slurm.states["1"], mock_slurm.errors = "PREEMPTED", [TIMEOUT] * 1000
    with pytest.raises(RunError, match="timed out"):
        poll_slurm(batches, 1000)


def test_task_whose_record_was_purged_is_resubmitted(mock_slurm, batches):
    mock_slurm.states["1"] = "RUNNING"
    assert not poll_slurm(batches, 1)
    mock_slurm.states.clear()
    assert not poll_slurm(batches, 2)
    assert mock_slurm.states == {"2": "PENDING"}


def test_task_that_disappears_before_it_starts_was_cancelled(mock_slurm, batches):
    mock_slurm.states.clear()
    assert "CANCELLED" in poll_slurm(batches, 1)[0]
