"""Submits jobs as Slurm job arrays, and follows them to their end.

A task requeues itself before its time limit (see `run_task`), and Slurm requeues most preempted tasks.
`run_on_slurm` resubmits the rest, for which it must be running.
"""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from flappy_agents.errors import Interrupted, RunError
from flappy_agents.plugins import get_loaded_plugins
from flappy_agents.storage.atomic import atomic_write
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.storage.migrations import parse_stored_config
from flappy_agents.sweep.jobs import Job, run_job
from flappy_gym.validation import validate_int

POLL_INTERVAL_SECONDS = 10
DEFAULT_MINUTES = 60
MAX_WARNING_SECONDS = 90
MAX_STALLED_SUBMISSIONS = 3
MAX_FAILED_SUBMISSIONS = 60  # in consecutive polls
CANCEL_ATTEMPTS = 3
MANIFEST = "jobs.json"

# Terminal states. A task is COMPLETED without a result if it saved on a signal and could not requeue itself.
# PURGED is our name for a task that squeue no longer lists.
STALL_STATES = {"TIMEOUT", "COMPLETED", "PURGED"}
RESUBMITTED_STATES = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL", *STALL_STATES}
FAILED_STATES = {"CANCELLED", "FAILED", "OUT_OF_MEMORY", "DEADLINE"}

# With these, squeue and scancel would skip our tasks, and sbatch would block or submit another array.
_IGNORED_VARIABLES = ("SQUEUE_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY_INX", "SLURM_ARRAY_")

type Options = Mapping[str, str]  # of sbatch


class _Task(NamedTuple):
    task_id: str
    result_file: Path  # holds the error message, or nothing after a success
    initial_progress: float


def run_on_slurm(
    jobs: Sequence[Job],
    log_directory: Path,
    workers: int | None = None,
    minutes: int = DEFAULT_MINUTES,
    sbatch_options: Options | None = None,
) -> Generator[dict[Job, str | None]]:
    """Run jobs on Slurm. Closing the generator cancels them, and each saves a checkpoint first.

    Args:
        jobs: The jobs to run. The nodes must share their directories and this Python environment.
        log_directory: Receives each task's output, as `JOB_ID.log`.
        workers: The most tasks that run at once. By default there is no limit.
        minutes: Each task's time limit, at which its run saves and is requeued.
        sbatch_options: Further long options of sbatch, such as `{"partition": "gpu"}`.

    Yields:
        About once a second, the jobs that have just ended, each with its error message or None.

    Raises:
        RunError: If Slurm is not installed, or rejects even a single job.
    """
    validate_int("minutes", minutes, 1)
    if workers is not None:
        validate_int("workers", workers, 1)
    if empty_options := [name for name, value in (sbatch_options or {}).items() if not value]:
        raise RunError(f"sbatch's option {empty_options[0]} must not be empty")
    if not shutil.which("sbatch"):
        raise RunError("Slurm's sbatch is not on the PATH")
    options = {
        "job-name": "flappy-gym",
        "cpus-per-task": str(max(job.config.threads * (1 + getattr(job.config, "overlap", 0)) for job in jobs)),
        "time": str(minutes),
        "signal": f"B:USR2@{min(MAX_WARNING_SECONDS, 15 * minutes)}",
        **(sbatch_options or {}),
    }
    queue = _Queue(jobs, log_directory.absolute(), workers, options)
    next_poll_time = 0.0
    try:
        while queue.unsubmitted_jobs or queue.tasks:
            states = None
            if time.monotonic() >= next_poll_time:
                queue.submit_jobs()
                states = query_states(*queue.cluster_flags)
                next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
            yield queue.collect_results(states)
            time.sleep(1)
    finally:
        for _ in range(CANCEL_ATTEMPTS if queue.tasks else 0):
            if not run_slurm_command("scancel", *queue.cluster_flags, *queue.get_array_ids()).returncode:
                break


def run_slurm_command(*command: str) -> subprocess.CompletedProcess[str]:
    """Run a Slurm client without the user's filters, and capture its output."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLES)}
    return subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)


class _Queue:
    """The jobs of one sweep that have not ended."""

    def __init__(self, jobs: Sequence[Job], log_directory: Path, workers: int | None, options: Options) -> None:
        self.unsubmitted_jobs = list(jobs)
        self.tasks: dict[Job, _Task] = {}
        self._log_directory, self._workers, self._options = log_directory, workers, options
        self.cluster_flags: list[str] = []  # select the cluster that accepted the first submission
        self._array_size = len(jobs)
        self._pending_ids: set[str] = set()
        self._has_submitted = False
        self._failure_count = 0
        self._stall_counts = dict.fromkeys(jobs, 0)

    def get_array_ids(self) -> list[str]:
        return sorted({task.task_id.partition("_")[0] for task in self.tasks.values()})

    def submit_jobs(self) -> None:
        """Submit as many jobs as Slurm accepts now.

        Halving the array finds a size within MaxArraySize, max_array_tasks and any submit limit. The next poll
        tries again after a timeout, and after any rejection of options that Slurm has accepted before.
        """
        array_size = self._array_size
        while jobs := self.unsubmitted_jobs[:array_size]:
            try:
                self._submit_array(jobs)
            except RunError as error:
                if self.tasks:
                    return
                is_timeout = "timed out" in str(error)
                if len(jobs) > 1 and not is_timeout:
                    array_size = (len(jobs) + 1) // 2
                    continue
                self._failure_count += 1
                if (is_timeout or self._has_submitted) and self._failure_count < MAX_FAILED_SUBMISSIONS:
                    return
                raise
            del self.unsubmitted_jobs[: len(jobs)]
            self._array_size, self._has_submitted, self._failure_count = array_size, True, 0

    def collect_results(self, states: Mapping[str, str] | None) -> dict[Job, str | None]:
        """Remove the tasks that have ended, and return the results of those that are not to be resubmitted."""
        results: dict[Job, str | None] = {}
        for job, task in list(self.tasks.items()):
            state = None if states is None else states.get(task.task_id) or self._infer_state(task.task_id)
            if task.result_file.exists():
                results[job] = task.result_file.read_text(encoding="utf-8") or None
            elif state not in RESUBMITTED_STATES | FAILED_STATES:
                continue
            elif job.is_finished():
                results[job] = None
            else:
                is_stalled = state in STALL_STATES and job.get_progress() <= task.initial_progress
                self._stall_counts[job] = self._stall_counts[job] + 1 if is_stalled else 0
                log_hint = f"see {self._log_directory / task.task_id}.log"
                if state in FAILED_STATES:
                    results[job] = f"Slurm job {task.task_id} ended in state {state}: {log_hint}"
                elif self._stall_counts[job] >= MAX_STALLED_SUBMISSIONS:
                    results[job] = f"no progress in {MAX_STALLED_SUBMISSIONS} tasks: raise minutes, or {log_hint}"
                else:
                    self.unsubmitted_jobs.append(job)
            del self.tasks[job]
        if states is not None:
            self._pending_ids = {task_id for task_id, state in states.items() if state == "PENDING"}
        return results

    def _infer_state(self, task_id: str) -> str:
        """Return the state of a task that squeue omits. An array task that is cancelled early leaves no record."""
        has_started = task_id not in self._pending_ids or (self._log_directory / f"{task_id}.log").exists()
        return "PURGED" if has_started else "CANCELLED"

    def _submit_array(self, jobs: Sequence[Job]) -> None:
        self._log_directory.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix="array-", dir=self._log_directory))
        entries = [(job.config.to_dict(), str(job.output_directory.absolute())) for job in jobs]
        (directory / MANIFEST).write_text(json.dumps({"plugins": get_loaded_plugins(), "jobs": entries}), "utf-8")

        is_array = len(jobs) > 1  # a cluster may have arrays disabled
        script = f"import sys; from {__name__} import run_task; run_task(*sys.argv[1:])"
        worker = shlex.join([sys.executable, "-uc", script, str(directory)])
        options = {
            **self._options,
            "output": f"{str(self._log_directory).replace('%', '%%')}/{'%A_%a' if is_array else '%j'}.log",
            "open-mode": "append",
            "export": "ALL",
            # SIGUSR2 would kill the worker until training installs its handler.
            "wrap": f"trap '' USR2; exec {worker} {'$SLURM_ARRAY_TASK_ID' if is_array else 0}",
        }
        if is_array:
            options["array"] = f"0-{len(jobs) - 1}%{self._workers or len(jobs)}"
        if self._workers and self.tasks:  # the limit on concurrent tasks holds for one array only
            options["dependency"] = ":".join(["afterany", *self.get_array_ids()])
        flags = [f"--{name}={value}" for name, value in options.items()]
        initial_progress = [job.get_progress() for job in jobs]
        process = run_slurm_command("sbatch", "--parsable", "--requeue", *flags, *self.cluster_flags)
        if process.returncode:
            shutil.rmtree(directory)
            with contextlib.suppress(OSError):
                self._log_directory.rmdir()
            raise RunError(f"Slurm rejected the sweep: {process.stderr.strip()}")
        array_id, _, cluster = process.stdout.split()[-1].partition(";")
        self.cluster_flags = [f"--clusters={cluster}"] if cluster else []
        for index, job in enumerate(jobs):
            task_id = f"{array_id}_{index}" if is_array else array_id
            self.tasks[job] = _Task(task_id, directory / str(index), initial_progress[index])


def query_states(*cluster_flags: str) -> dict[str, str] | None:
    """Return the state of each of the user's tasks, or None if the controller did not answer.

    Unlike sacct, squeue needs no accounting database. `--all` includes hidden partitions.
    """
    flags = "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i %T"
    if (process := run_slurm_command("squeue", *cluster_flags, *flags)).returncode:
        return None
    return {fields[0]: fields[1] for line in process.stdout.splitlines() if len(fields := line.split()) == 2}


def run_task(directory: str, index: str) -> None:
    """On a node, run job `index` of the manifest in `directory`, and write its result unless a signal stops it."""
    manifest = json.loads(Path(directory, MANIFEST).read_bytes())
    config, output_directory = manifest["jobs"][int(index)]
    run = RunDirectory(output_directory)
    initial_progress = run.read_progress()
    try:
        message = run_job(manifest["plugins"], lambda: Job(parse_stored_config(config), run.path), signal.SIGUSR2)
    except Interrupted as interrupt:
        print(f"saved on {signal.Signals(interrupt.signal).name}")
        if run.read_progress() > initial_progress:  # otherwise the sweep resubmits it, a limited number of times
            _requeue_if_running()
        return
    with atomic_write(Path(directory, index)) as temporary_path:
        temporary_path.write_text(message or "", encoding="utf-8", errors="replace")


def _requeue_if_running() -> None:
    """Requeue after a warning. In any other state the task was cancelled, or Slurm is already ending it."""
    # SLURM_JOB_ID of an array's last task is the id of the whole array.
    array_id, index = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    task_id = f"{array_id}_{index}" if array_id else os.environ["SLURM_JOB_ID"]
    os.environ.pop("SLURM_CLUSTERS", None)  # the task is on this node's own cluster
    if (query_states() or {}).get(task_id) == "RUNNING":
        print(run_slurm_command("scontrol", "requeue", task_id).stderr, end="")
