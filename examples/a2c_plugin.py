"""Stock SB3 A2C as a plugin, with run directories, exact resume, sweeps, evaluation and reports.

Usage: flappy-gym train flappy-a2c --plugin examples/a2c_plugin.py
"""

from dataclasses import dataclass
from typing import ClassVar

from stable_baselines3 import A2C
from stable_baselines3.common.policies import ActorCriticPolicy

from flappy_agents import AlgorithmAdapter, AlgorithmSpec, Config, register_algorithm
from flappy_agents.features import ScaledFeatures


@dataclass(frozen=True, kw_only=True)
class A2CConfig(Config):
    algorithm: ClassVar[str] = "a2c"

    n_steps: int = 8
    """Steps of each env in a rollout."""


class A2CAdapter(AlgorithmAdapter):
    def get_policy_spec(self, observation_space):
        return ActorCriticPolicy, {"features_extractor_class": ScaledFeatures}

    def create_model(self, **kwargs):
        return A2C(n_steps=self.config.n_steps, **kwargs)


PRESET = A2CConfig(steps=500_000, observation="state", frame_skip=3, n_envs=32, learning_rate=3e-3, gamma=0.95)
register_algorithm(AlgorithmSpec(A2CConfig, A2CAdapter, {"flappy-a2c": PRESET}))
