"""Upgrades what earlier format versions stored, on reading. No other module knows of those versions."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flappy_agents.config.base import FORMAT_VERSION, Config
from flappy_agents.config.registry import get_algorithm
from flappy_agents.errors import RunError
from flappy_agents.fields import validate_fields

MAX_ANCESTORS = 100


def migrate_config(content: Any) -> dict[str, Any]:
    """Return the settings of a stored config in the current format, without `format_version`."""
    if not isinstance(content, dict):
        raise RunError(f"a config must be a JSON object of settings, not {type(content).__name__}")
    settings = dict(content)
    version = settings.pop("format_version", FORMAT_VERSION)
    if type(version) is not int or version < 1:
        raise RunError(f"format_version must be a positive integer, not {version!r}")
    if version > FORMAT_VERSION:
        raise RunError(f"format version {version} is newer than {FORMAT_VERSION}: upgrade flappy-gym")
    if version == 1 and settings.get("game") == "Pixelcopter":
        # Format 1 stored FlappyBird's gap and theme for both games.
        settings["theme"] = "fixed"
        if settings.get("pipe_gap") == 100:
            settings["pipe_gap"] = None
    if version == 1 and isinstance(pipeline := settings.get("preprocess"), str):
        # Format 1 allowed Binarise after Resize, and its networks were trained on that input.
        pattern = r"(?s)(Resize.*Binarise\s*\()\s*([^)]*?)[\s,]*\)"
        settings["preprocess"] = re.sub(
            pattern, lambda m: f"{m[1]}{m[2] and f'{m[2]}, '}allow_blended=True)", pipeline
        )
    if version < 3 and settings.get("algorithm") == "ppo":
        # These did not exist, so a copy of the config must not take them from today's preset.
        defaults = {"decay_power": 1.0, "centering_steps": 0, "final_ent_coef": None, "restart_fraction": 0.0}
        settings = defaults | settings
    return settings


def parse_stored_config(content: Any) -> Config:
    """Return the config that a run directory or checkpoint stores. Its game and heuristic may be unregistered."""
    settings = migrate_config(content)
    config_class = get_algorithm(settings.pop("algorithm", None)).config_class
    return config_class(**validate_fields(config_class, settings))


def migrate_metadata(header: Any, arrays: Any, read_header: Callable[[Path], Any]) -> dict[str, Any]:
    """Return the metadata in a checkpoint's `header` in the current format, and add what its `arrays` lack."""
    version, metadata = header["config"]["format_version"], header["facts"]
    if version < 2:
        metadata |= {"training_courses": _trace_training_courses(header, read_header), "logs_progress": False}
        if play := arrays.get("play"):
            play["episode_starts"] = play["lengths"] == 0
        if "frames" in arrays.get("replay", {}):
            metadata["replay"]["frame_capacity"] = len(arrays["replay"]["frames"])
    if version < 3 and "journal" in metadata:
        progress = metadata["journal"].setdefault("progress", {"totals": [0] * 3, "window": [[0] * 3], "score": 0})
        windows = {log: [[*row, 0, 0, 0] for row in progress["window"]] for log in ("progress.csv", "updates.csv")}
        row = {"total_steps": metadata["num_timesteps"], "score": progress["score"], "return": 0}
        progress |= {"totals": [*progress["totals"], 0], "windows": windows, "row": row}
        metadata |= {"scalars": {}, "recent_episodes": []}
    return metadata


def _trace_training_courses(header: Any, read_header: Callable[[Path], Any]) -> list[int | str]:
    """Format 1 stored only a run's own course, so read those of the ancestors that still exist."""
    courses = []
    with contextlib.suppress(RunError, OSError):
        for _ in range(MAX_ANCESTORS):
            courses.append(header["config"].get("course"))
            if not (source := header["config"].get("start_from")):
                break
            path = Path(source)
            header = read_header(path / "checkpoints/latest.safetensors" if path.is_dir() else path)
    return [course for course in courses if course is not None]


def migrate_evaluation(evaluation: dict[str, Any], stored_config: Any) -> dict[str, Any] | None:
    """Return the content of evaluation.json in the current format, or None if the run was lengthened since."""
    config, totals = parse_stored_config(stored_config), evaluation.get("training")
    # Format 1 stored no totals, but lengthening a run upgrades its config.
    is_current = stored_config["format_version"] == 1
    if not (config.compute_progress(totals["steps"], totals["games"]) >= 1 if totals else is_current):
        return None
    return {"conditions": {"env_kwargs": config.env_kwargs}} | evaluation if "score" in evaluation else evaluation
