"""Stable-Baselines3 agents for flappy-gym. torch is imported only when a name below needs it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flappy_agents.config.base import Config as Config
    from flappy_agents.config.presets import PRESETS as PRESETS
    from flappy_agents.config.registry import AlgorithmSpec as AlgorithmSpec
    from flappy_agents.config.registry import register_algorithm as register_algorithm
    from flappy_agents.dqn.algorithm import TunedDQN as TunedDQN
    from flappy_agents.dqn.buffer import FrameReplayBuffer as FrameReplayBuffer
    from flappy_agents.dqn.priority import PrioritizedReplayBuffer as PrioritizedReplayBuffer
    from flappy_agents.inference.agent import load as load
    from flappy_agents.inference.evaluation import evaluate as evaluate
    from flappy_agents.ppo.algorithm import PPO as PPO
    from flappy_agents.sb3.adapter import AlgorithmAdapter as AlgorithmAdapter
    from flappy_agents.sb3.vec_env import FlappyVecEnv as FlappyVecEnv
    from flappy_agents.sb3.vec_env import make_vec_env as make_vec_env
    from flappy_agents.shallow.policy import ShallowPolicy as ShallowPolicy
    from flappy_agents.shallow.reinforce import REINFORCE as REINFORCE
    from flappy_agents.training.trainer import train as train

_LAZY_IMPORTS = {
    "AlgorithmAdapter": "sb3.adapter",
    "AlgorithmSpec": "config.registry",
    "Config": "config.base",
    "FlappyVecEnv": "sb3.vec_env",
    "FrameReplayBuffer": "dqn.buffer",
    "PPO": "ppo.algorithm",
    "PRESETS": "config.presets",
    "PrioritizedReplayBuffer": "dqn.priority",
    "REINFORCE": "shallow.reinforce",
    "ShallowPolicy": "shallow.policy",
    "TunedDQN": "dqn.algorithm",
    "evaluate": "inference.evaluation",
    "load": "inference.agent",
    "make_vec_env": "sb3.vec_env",
    "register_algorithm": "config.registry",
    "train": "training.trainer",
}

__all__ = list(_LAZY_IMPORTS)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
