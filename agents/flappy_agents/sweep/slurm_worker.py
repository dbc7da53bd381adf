"""The process that Slurm starts for one job: `python -m flappy_agents.sweep.slurm_worker DIRECTORY INDEX`."""

import json
import os
import signal
import sys
from pathlib import Path

from flappy_agents.errors import Interrupted
from flappy_agents.plugins import load_plugin
from flappy_agents.storage.atomic import atomic_write
from flappy_agents.storage.migrations import parse_stored_config
from flappy_agents.sweep.jobs import Job, report_error
from flappy_agents.sweep.slurm import MANIFEST, query_states, run_slurm_command


def run_task(directory: Path, index: int) -> None:
    """Run job `index` of the manifest in `directory`. Write its result there, unless a signal stops it."""
    manifest = json.loads((directory / MANIFEST).read_bytes())
    entry = manifest["jobs"][index]
    try:
        for plugin in manifest["plugins"]:
            load_plugin(plugin)
        job = Job(parse_stored_config(entry["config"]), Path(entry["out"]))
        initial_progress = job.get_progress()
        message = job.run(stop_signals=[signal.SIGUSR2])
    except Exception as error:
        message = report_error(error)
    except Interrupted as interrupt:
        print(f"saved on {signal.Signals(interrupt.signal).name}")
        if job.get_progress() > initial_progress:  # otherwise the sweep resubmits it, a limited number of times
            _requeue_if_running()
        return
    with atomic_write(directory / str(index)) as temporary_path:
        temporary_path.write_text(message or "", encoding="utf-8", errors="replace")


def _requeue_if_running() -> None:
    """Requeue after a warning. In any other state the task was cancelled, or Slurm is already ending it."""
    # SLURM_JOB_ID of an array's last task is the id of the whole array.
    array_id, index = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    task_id = f"{array_id}_{index}" if array_id else os.environ["SLURM_JOB_ID"]
    os.environ.pop("SLURM_CLUSTERS", None)  # the task is on this node's own cluster
    if (query_states() or {}).get(task_id) == "RUNNING":
        print(run_slurm_command("scontrol", "requeue", task_id).stderr, end="")


if __name__ == "__main__":
    run_task(Path(sys.argv[1]), int(sys.argv[2]))
