"""A process for each job, so that one job's crash does not affect the others."""

import contextlib
import multiprocessing
import pickle
import signal
import sys
import threading
from collections.abc import Generator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from flappy_agents.plugins import get_loaded_plugins, load_plugin
from flappy_agents.sweep.jobs import Job, report_error
from flappy_gym.resources import get_cpu_count
from flappy_gym.validation import validate_int

# Imported once, by the fork server. torch's optimizers import the last on first use, which takes a second.
PRELOADED_MODULES = ["flappy_agents.training.trainer", "torch._dynamo"]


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


def _run_worker(plugins: Sequence[str], pickled_job: bytes, connection: Connection) -> None:
    threading.Thread(target=_stop_on_disconnect, args=[connection], daemon=True).start()
    try:
        for plugin in plugins:
            load_plugin(plugin)
        message = pickle.loads(pickled_job).run()  # only now, since a plugin may define the config's class
    except KeyboardInterrupt:
        message = "interrupted"
    except Exception as error:
        message = report_error(error)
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
