"""The registry of algorithms and their presets. It imports neither torch nor Numba."""

import dataclasses
import importlib
import pkgutil
from typing import Any

from flappy_agents.config.base import GENERAL_PRESET, AlgorithmSpec, Config
from flappy_agents.errors import RunError

DEFAULT_PRESET = "flappy-ppo"

ALGORITHMS: dict[str, AlgorithmSpec] = {}
PRESETS: dict[str, Config] = {}


def register_algorithm(spec: AlgorithmSpec) -> None:
    """Make the algorithm of `spec` and its presets available to every command and to `train`.

    Raises:
        ValueError: The spec is incomplete, or its name or a preset's is already registered.
    """
    config_class = spec.config_class
    name = getattr(config_class, "algorithm", None)
    if not (isinstance(name, str) and issubclass(config_class, Config)):
        raise ValueError(f"config_class must derive from Config and set the ClassVar `algorithm`: {config_class}")
    if name in ALGORITHMS:
        raise ValueError(f"algorithm {name!r} is already registered")
    for preset, config in spec.presets.items():
        if preset in PRESETS:
            raise ValueError(f"preset {preset!r} is already registered")
        if not isinstance(config, config_class):
            raise ValueError(f"preset {preset!r} must be a {config_class.__name__}, not {type(config).__name__}")
    ALGORITHMS[name] = spec
    PRESETS.update({preset: dataclasses.replace(config, preset=preset) for preset, config in spec.presets.items()})


def get_algorithm(name: object) -> AlgorithmSpec:
    """Return the spec registered as `name`."""
    if not isinstance(name, str) or name not in ALGORITHMS:
        message = f"algorithm must be one of {', '.join(ALGORITHMS)}, not {name!r}"
        raise RunError(message, "load a plugin's algorithm with --plugin")
    return ALGORITHMS[name]


def get_preset(name: str) -> Config:
    """Return the preset registered as `name`."""
    if name not in PRESETS:
        raise RunError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
    return PRESETS[name]


def get_default_preset(game: str | None = None) -> str:
    """Return the name of the first preset for `game`, or of the preset for any game if it has none."""
    matches = (name for name, config in PRESETS.items() if config.game.lower() == str(game).lower())
    return next(matches, GENERAL_PRESET) if game else DEFAULT_PRESET


def validate_config[C: Config](config: C) -> C:
    """Apply the checks of `Config.replace` to a new run's config, however it was made, and return a valid copy."""
    config, preset = config.validate(), PRESETS.get(str(config.preset))
    config.require_effects(preset if isinstance(preset, type(config)) else type(config)())
    return config


def create_adapter(config: Config) -> Any:
    """Return the `AlgorithmAdapter` for `config`."""
    adapter_class = get_algorithm(config.algorithm).adapter_class
    return (pkgutil.resolve_name(adapter_class) if isinstance(adapter_class, str) else adapter_class)(config)


for _package in ("ppo", "dqn", "shallow"):
    register_algorithm(importlib.import_module(f"flappy_agents.{_package}.config").SPEC)
