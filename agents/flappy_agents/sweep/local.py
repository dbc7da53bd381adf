"""A process for each job, so that one job's crash does not affect the others."""

import multiprocessing
import os
import pickle
from collections.abc import Generator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from flappy_agents.plugins import get_loaded_plugins, load_plugin
from flappy_agents.sweep.jobs import Job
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
    context = (
        multiprocessing.get_context("forkserver") if os.name == "posix" else multiprocessing.get_context("spawn")
    )
    context.set_forkserver_preload(PRELOADED_MODULES)
    pending_jobs = list(jobs)
    running: dict[Connection, tuple[Job, BaseProcess]] = {}
    try:
        while pending_jobs or running:
            while pending_jobs and len(running) < workers:
                job, (reader, writer) = pending_jobs.pop(0), context.Pipe(duplex=False)
                child = context.Process(target=_run_worker, args=(get_loaded_plugins(), pickle.dumps(job), writer))
                child.start()
                writer.close()
                running[reader] = job, child
            ready = wait(list(running), timeout=1)
            ended = {reader: running.pop(reader) for reader in list(running) if reader in ready}
            yield {job: _receive_result(reader, process) for reader, (job, process) in ended.items()}
    finally:
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.join()


def _run_worker(plugins: Sequence[str], pickled_job: bytes, writer: Connection) -> None:
    try:
        for plugin in plugins:
            load_plugin(plugin)
        writer.send(pickle.loads(pickled_job).run())  # only now, since a plugin may define the config's class
    except KeyboardInterrupt:
        writer.send("interrupted")


def _receive_result(reader: Connection, process: BaseProcess) -> str | None:
    try:
        return reader.recv()
    except EOFError:
        process.join()
        return f"its process exited with status {process.exitcode}"
    finally:
        reader.close()
        process.join()
