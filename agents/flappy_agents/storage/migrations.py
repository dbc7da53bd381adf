"""Reading the configs of every format version."""

import json
import re
from pathlib import Path
from typing import Any

from flappy_agents.config.base import FORMAT_VERSION, Config
from flappy_agents.config.registry import get_algorithm
from flappy_agents.errors import RunError
from flappy_agents.fields import validate_fields


def read_json(path: Path) -> Any:
    """Read a JSON file, and reject a key that is set twice."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for name, value in pairs:
            if name in result:
                raise ValueError(f"{name!r} is set twice")
            result[name] = value
        return result

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=build_object)
    except ValueError as error:
        raise RunError(f"{path} is not valid JSON: {error}") from None


def migrate_config(content: Any) -> dict[str, Any]:
    """Return the settings of a stored config in the current format, without `format_version`."""
    if not isinstance(content, dict):
        raise RunError(f"a config must be a JSON object of settings, not {type(content).__name__}")
    settings = dict(content)
    version = settings.pop("format_version", FORMAT_VERSION)
    if type(version) is not int or version < 1:
        raise RunError(f"format_version must be a positive integer, not {version!r}")
    if version > FORMAT_VERSION:
        raise RunError(
            f"format version {version} is newer than this release's {FORMAT_VERSION}: upgrade flappy-gym"
        )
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
    return settings


def parse_stored_config(content: Any) -> Config:
    """Return the config that a run directory or checkpoint stores. Its game and heuristic may be unregistered."""
    settings = migrate_config(content)
    config_class = get_algorithm(settings.pop("algorithm", None)).config_class
    return config_class(**validate_fields(config_class, settings))
