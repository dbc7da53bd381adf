"""Runs a sweep's unfinished jobs. The default backend gives each a local process, which isolates its crashes."""

import contextlib
import multiprocessing
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from flappy_agents.plugins import get_loaded_plugins
from flappy_agents.sweep.jobs import Job, run_job
from flappy_gym.resources import get_cpu_count
from flappy_gym.validation import validate_int

# Imported once, by the fork server. torch's optimizers import the last on first use, which takes a second.
PRELOADED_MODULES = ["flappy_agents.training.trainer", "torch._dynamo"]
# Runs jobs. About once a second it yields those that have just ended, each with its error message or None.
type Backend = Callable[[Sequence[Job]], Generator[dict[Job, str | None]]]


def run_locally(jobs: Sequence[Job], workers: int | None = None) -> Generator[dict[Job, str | None]]:
    """Run jobs in child processes. Closing the generator stops them, and each saves a checkpoint first.

    Args:
        jobs: The jobs to run.
        workers: The number of concurrent processes. By default, the available cores over a run's `threads`.

    Yields:
        About once a second, the jobs that have just ended, each with its error message or None.
    """
    if workers is None:
        workers = max(get_cpu_count() // max(job.config.threads for job in jobs), 1)
    validate_int("workers", workers, 1)
    # Windows cannot fork, and macOS's system libraries do not survive a fork once torch has loaded them.
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(PRELOADED_MODULES)
    pending_jobs = list(jobs)
    running: dict[Connection, tuple[Job, BaseProcess]] = {}
    try:
        while pending_jobs or running:
            while pending_jobs and len(running) < workers:
                job, (connection, child_connection) = pending_jobs.pop(0), context.Pipe()
                arguments = get_loaded_plugins(), pickle.dumps(job), child_connection
                (process := context.Process(target=_run_worker, args=arguments)).start()
                child_connection.close()
                running[connection] = job, process
            ready = wait(list(running), timeout=1)
            ended = {connection: running.pop(connection) for connection in list(running) if connection in ready}
            yield {job: _receive_result(connection, process) for connection, (job, process) in ended.items()}
    finally:
        for connection in running:
            connection.close()  # on Windows, `terminate` would kill the worker before it saves
        for _, process in running.values():
            process.join()


def run_sweep(
    jobs: Sequence[Job],
    backend: Backend = run_locally,
    on_progress: Callable[[float, int, int], None] | None = None,
) -> dict[Job, str]:
    """Start or resume every unfinished job. A failed job does not stop the others.

    Args:
        jobs: The result of `create_jobs`.
        backend: `run_locally` or `run_on_slurm`, with its other arguments bound.
        on_progress: Called with the fraction complete, and the counts of finished and of failed jobs.

    Returns:
        The error message of each job that failed.
    """
    if not (pending_jobs := [job for job in jobs if not job.is_finished()]):
        return {}
    failures: dict[Job, str] = {}
    with contextlib.closing(backend(tuple(pending_jobs))) as batches:
        for results in batches:
            failures |= {job: message for job, message in results.items() if message}
            pending_jobs = [job for job in pending_jobs if job not in results]
            if on_progress:
                ended_count = len(jobs) - len(pending_jobs)
                fraction = (ended_count + sum(job.get_progress() for job in pending_jobs)) / len(jobs)
                on_progress(fraction, ended_count - len(failures), len(failures))
    return failures


def _run_worker(plugins: Sequence[str], pickled_job: bytes, connection: Connection) -> None:
    threading.Thread(target=_stop_on_disconnect, args=[connection], daemon=True).start()
    try:
        message = run_job(plugins, lambda: pickle.loads(pickled_job))
    except KeyboardInterrupt:
        message = "interrupted"
    with contextlib.suppress(OSError):  # the sweep has disconnected
        connection.send(message)


def _stop_on_disconnect(connection: Connection) -> None:
    """Make the run save and stop once the sweep closes its end of `connection`, or is killed."""
    wait([connection])
    signal.raise_signal(signal.SIGTERM)


def _receive_result(connection: Connection, process: BaseProcess) -> str | None:
    with connection:
        try:
            return connection.recv()
        except EOFError, OSError:
            process.join()
            return f"its process exited with status {process.exitcode}"
        finally:
            process.join()
