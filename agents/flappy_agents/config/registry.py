"""The registry of algorithms and their presets. It imports neither torch nor Numba."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flappy_agents.config.base import Config
from flappy_agents.errors import RunError

DEFAULT_PRESET = "flappy-ppo"

# Each module's SPEC is registered on first use.
BUILTIN_MODULES = ("flappy_agents.ppo.config", "flappy_agents.dqn.config", "flappy_agents.shallow.config")


@dataclass(frozen=True)
class AlgorithmSpec:
    """What run directories, sweeps, evaluation and reports need from an SB3 algorithm.

    Attributes:
        config_class: A frozen dataclass derived from `Config`. Its `algorithm` is the registered name.
        adapter_class: A subclass of `AlgorithmAdapter`, or "module:Class" to import it on first use.
        presets: Named configs for `flappy-gym train PRESET`.
    """

    config_class: type[Config]
    adapter_class: Callable[[Any], Any] | str
    presets: Mapping[str, Config] = field(default_factory=dict)


_ALGORITHMS: dict[str, AlgorithmSpec] = {}
_PRESETS: dict[str, Config] = {}


def register_algorithm(spec: AlgorithmSpec) -> None:
    """Make an algorithm and its presets available to every command and to `train`.

    Raises:
        ValueError: The spec is incomplete, or its name or a preset's is already registered.
    """
    _register_builtins()
    _add_spec(spec)


def get_algorithms() -> Mapping[str, AlgorithmSpec]:
    """Return the registered algorithms by name."""
    _register_builtins()
    return _ALGORITHMS


def get_presets() -> Mapping[str, Config]:
    """Return the presets of all registered algorithms by name. Later registrations appear in the result."""
    _register_builtins()
    return _PRESETS


def __getattr__(name: str) -> Mapping[str, Config]:
    """Provide `PRESETS` on first use, as the built-in algorithms' modules import this one."""
    if name != "PRESETS":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return get_presets()


def get_algorithm(name: object) -> AlgorithmSpec:
    """Return the spec registered as `name`."""
    if not isinstance(name, str) or name not in get_algorithms():
        message = f"algorithm must be one of {', '.join(get_algorithms())}, not {name!r}"
        raise RunError(message, "load a plugin's algorithm with --plugin")
    return _ALGORITHMS[name]


def get_preset(name: str) -> Config:
    """Return the preset registered as `name`."""
    if name not in get_presets():
        raise RunError(f"unknown preset {name!r}: choose from {', '.join(_PRESETS)}")
    return _PRESETS[name]


def get_default_preset(game: str | None = None) -> str:
    """Return the name of the default algorithm's first preset for `game`, or else `DEFAULT_PRESET`."""
    default = get_preset(DEFAULT_PRESET)
    key = default.algorithm, (game or default.game).lower()
    matches = (name for name, config in _PRESETS.items() if (config.algorithm, config.game.lower()) == key)
    return next(matches, DEFAULT_PRESET)


def validate_config[C: Config](config: C) -> C:
    """Apply the checks of `Config.replace` to a new run's config, however it was made, and return a valid copy."""
    config, preset = config.validate(), get_presets().get(str(config.preset))
    config.require_effects(preset if isinstance(preset, type(config)) else type(config)())
    return config


def create_adapter(config: Config) -> Any:
    """Return the `AlgorithmAdapter` for `config`."""
    adapter_class = get_algorithm(config.algorithm).adapter_class
    return (pkgutil.resolve_name(adapter_class) if isinstance(adapter_class, str) else adapter_class)(config)


@functools.cache
def _register_builtins() -> None:
    for module in BUILTIN_MODULES:
        _add_spec(importlib.import_module(module).SPEC)


def _add_spec(spec: AlgorithmSpec) -> None:
    config_class = spec.config_class
    name = getattr(config_class, "algorithm", None)
    if not (isinstance(name, str) and issubclass(config_class, Config)):
        raise ValueError(f"config_class must derive from Config and set the ClassVar `algorithm`: {config_class}")
    if name in _ALGORITHMS:
        raise ValueError(f"algorithm {name!r} is already registered")
    for preset, config in spec.presets.items():
        if preset in _PRESETS:
            raise ValueError(f"preset {preset!r} is already registered")
        if not isinstance(config, config_class):
            raise ValueError(f"preset {preset!r} must be a {config_class.__name__}, not {type(config).__name__}")
    _ALGORITHMS[name] = spec
    _PRESETS.update({preset: dataclasses.replace(config, preset=preset) for preset, config in spec.presets.items()})
