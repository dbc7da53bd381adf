"""Advice and reward clipping for an algorithm's training episodes."""

from typing import Protocol

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from flappy_agents.config.base import AdviceConfig
from flappy_agents.fields import validate_fields
from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_gym import validation
from flappy_gym.heuristics import NO_ADVICE, Adviser, Heuristic, compute_influence, compute_shaping_reward

# The fields of `AdviceConfig`, which are also constructor arguments and attributes of our algorithms.
ADVICE_FIELDS = ("reward_clip", "heuristic", "advice_mode", "influence", "decay", "rule")


class AssistedModel(Protocol):
    """The attributes that `Assistant` reads. `AdviceConfig` describes them."""

    env: VecEnv | None
    reward_clip: tuple[float, float] | None
    heuristic: Heuristic | None
    advice_mode: str
    influence: float
    decay: float
    rule: str


class Assistant:
    """Applies a model's advice settings to its current env. Create it again when the env changes."""

    def __init__(self, model: AssistedModel) -> None:
        validate_fields(AdviceConfig, {name: getattr(model, name) for name in ADVICE_FIELDS[2:]})
        if model.reward_clip is not None:
            validation.validate_interval("reward_clip", model.reward_clip)
        self._model = model
        self._advisers = []
        if model.heuristic is not None and model.env is not None:
            base = model.env.unwrapped
            envs = [base.envs] if isinstance(base, FlappyVecEnv) else getattr(base, "envs", None)
            if envs is None:
                raise ValueError(f"a heuristic cannot read the state of a {type(base).__name__}: use make_vec_env")
            self._advisers = [Adviser(env, model.heuristic) for env in envs]

    def get_advice(self, indices: np.ndarray) -> np.ndarray:
        """Return 1, 0 or `NO_ADVICE` for the current state of each env in `indices`."""
        if not self._advisers:
            return np.full(len(indices), NO_ADVICE)
        if len(self._advisers) == 1:
            return self._advisers[0](indices)
        return np.concatenate([self._advisers[index]() for index in indices])

    def get_influence(self, mode: str, episode_count: int) -> float:
        """Return the advice's weight in `mode`, "mixing" or "shaping". It is 0 if the model uses the other."""
        model = self._model
        is_active = model.heuristic is not None and model.advice_mode == mode
        return compute_influence(model.influence, model.decay, episode_count) if is_active else 0.0

    def transform_rewards(
        self, rewards: np.ndarray, actions: np.ndarray, advice: np.ndarray, episode_count: int
    ) -> np.ndarray:
        """Return the rewards to learn from: clipped, and then shaped."""
        if self._model.reward_clip is not None:
            rewards = rewards.clip(*self._model.reward_clip)
        if influence := self.get_influence("shaping", episode_count):
            rewards = rewards + compute_shaping_reward(actions, advice, influence)
        return rewards
