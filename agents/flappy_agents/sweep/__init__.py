"""Many runs at once: in local processes, or as Slurm job arrays."""

from flappy_agents.sweep.jobs import Job, create_jobs
from flappy_agents.sweep.runner import Backend, run_locally, run_sweep
from flappy_agents.sweep.slurm import run_on_slurm
from flappy_agents.sweep.summary import write_summary

__all__ = ["Backend", "Job", "create_jobs", "run_locally", "run_on_slurm", "run_sweep", "write_summary"]
