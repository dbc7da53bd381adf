"""Runs a sweep's unfinished jobs on a backend."""

import contextlib
from collections.abc import Callable, Generator, Sequence

from flappy_agents.sweep.jobs import Job
from flappy_agents.sweep.local import run_locally

# Runs jobs. About once a second it yields those that have just ended, each with its error message or None.
type Backend = Callable[[Sequence[Job]], Generator[dict[Job, str | None]]]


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
    pending_jobs = [job for job in jobs if not job.is_finished()]
    failures: dict[Job, str] = {}
    if not pending_jobs:
        return failures
    with contextlib.closing(backend(tuple(pending_jobs))) as batches:
        for results in batches:
            failures |= {job: message for job, message in results.items() if message}
            pending_jobs = [job for job in pending_jobs if job not in results]
            if on_progress:
                ended_count = len(jobs) - len(pending_jobs)
                fraction = (ended_count + sum(job.get_progress() for job in pending_jobs)) / len(jobs)
                on_progress(fraction, ended_count - len(failures), len(failures))
    return failures
