"""The configs that a run can start from: presets, and users' config files."""

from pathlib import Path

from flappy_agents.config.base import Config, apply_overrides
from flappy_agents.config.registry import get_algorithm, get_presets
from flappy_agents.errors import RunError
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.storage.migrations import migrate_config, read_json

DEFAULT_PRESET = "flappy-ppo"

# Lengths are in steps or episodes, so that a seed gives the same run on any machine.
PRESETS = get_presets()

# A file that has these is a copy of a whole config.json, so its `preset` need not be registered.
_COMPLETE_CONFIG_KEYS = {
    "algorithm",
    "game",
    "observation",
    "preprocess",
    "n_envs",
    "learning_rate",
    "gamma",
    "device",
}


def get_preset(name: str) -> Config:
    """Return the preset registered as `name`."""
    if name not in PRESETS:
        raise RunError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
    return PRESETS[name]


def get_default_preset(game: str | None = None) -> str:
    """Return the name of the default algorithm's first preset for `game`, or else `DEFAULT_PRESET`."""
    default = PRESETS[DEFAULT_PRESET]
    key = default.algorithm, (game or default.game).lower()
    matches = (name for name, config in PRESETS.items() if (config.algorithm, config.game.lower()) == key)
    return next(matches, DEFAULT_PRESET)


def validate_config[C: Config](config: C) -> C:
    """Apply the checks of `Config.replace` to a new run's config, however it was made, and return a valid copy."""
    config, preset = config.validate(), PRESETS.get(str(config.preset))
    config.require_effects(preset if isinstance(preset, type(config)) else type(config)())
    return config


def read_config_file(path: Path) -> Config:
    """Read a JSON config. What it leaves out comes from its `preset`, or else from its algorithm's defaults."""
    if (run := RunDirectory(path.parent)).config_file.name == path.name and run.versions_file.exists():
        return run.read_config()
    content = read_json(path)
    try:
        settings = migrate_config(content)
        preset = settings.get("preset")
        is_label = preset not in list(PRESETS) and settings.keys() >= _COMPLETE_CONFIG_KEYS
        base = None if preset is None or is_label else get_preset(str(preset))
        algorithm = settings.pop("algorithm", base and base.algorithm)
        if base and base.algorithm != algorithm:
            raise RunError(f"preset {preset!r} is for algorithm {base.algorithm!r}, not {algorithm!r}")
        return apply_overrides(base or get_algorithm(algorithm).config_class(), settings)
    except RunError as error:
        raise RunError(f"{path}: {error}") from None
