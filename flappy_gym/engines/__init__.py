"""Engines simulate a batch of envs of one game."""

import pkgutil

from flappy_gym import validation
from flappy_gym.engines.base import NO_LIMIT, Engine, EngineConfig, StepResult

__all__ = ["NO_LIMIT", "Engine", "EngineConfig", "StepResult", "get_engine_class"]

_ENTRY_POINTS = {"native": "flappy_gym.engines.native:NativeEngine", "ple": "flappy_gym.engines.ple:PleEngine"}


def get_engine_class(name: str) -> type[Engine]:
    return pkgutil.resolve_name(_ENTRY_POINTS[validation.validate_choice("engine", name, _ENTRY_POINTS)])
