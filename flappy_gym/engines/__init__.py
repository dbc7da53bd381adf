"""Engines simulate a batch of envs of one game."""

from flappy_gym.engines.native import NO_LIMIT, Engine, EngineConfig, StepResult

__all__ = ["NO_LIMIT", "Engine", "EngineConfig", "StepResult"]
