"""The checks that a run can continue with a config, made before anything is written."""

import math
from collections.abc import Mapping
from typing import Any

from flappy_agents.config.base import RESUMABLE, Config
from flappy_agents.errors import RunError
from flappy_agents.storage.checkpoint import Checkpoint
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.storage.schema import LOGS_KEY


def read_resume_checkpoint(run: RunDirectory, config: Config) -> Checkpoint | None:
    """Return the latest checkpoint, or None if the run stopped before it had any result."""
    path, checkpoint = run.get_checkpoint_path("latest"), None
    if path.exists():
        checkpoint = Checkpoint.read(path)
        if LOGS_KEY not in checkpoint.metadata:
            raise RunError(f"{path} holds only weights, so this run cannot resume: pass it to --start-from instead")
    elif any(run.read_progress()) or run.evaluation_file.exists() or run.get_checkpoint_path("best").exists():
        raise RunError(f"{path} is missing, so this run cannot resume")
    previous = checkpoint.config if checkpoint else run.read_config()
    for name, (old, new) in previous.get_differences(config).items():
        if name not in RESUMABLE:
            raise RunError(f"{run.path} was started with {name}={old!r}, and cannot resume with {new!r}")
    if checkpoint:
        totals = get_training_totals(checkpoint.metadata)
        for unit in ("steps", "games"):
            limit = getattr(config, unit) or math.inf
            if limit < min(totals[unit], getattr(previous, unit) or math.inf):
                raise RunError(
                    f"{run.path} has trained for {totals[unit]} {unit}, and cannot resume with {unit}={limit}"
                )
    return checkpoint


def get_training_totals(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the "training" entry of evaluation.json for a resumable checkpoint's metadata."""
    return {
        "steps": metadata["num_timesteps"],
        "games": metadata[LOGS_KEY]["games"],
        "seconds": metadata["seconds"],
    }
