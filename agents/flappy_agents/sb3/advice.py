"""Advice and reward clipping for an algorithm's training episodes."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from flappy_agents.config.base import AdviceConfig
from flappy_agents.fields import validate_fields
from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_gym import validation
from flappy_gym.heuristics import NO_ADVICE, Adviser, Heuristic, compute_influence, compute_shaping_reward

ADVICE_FIELDS = ("reward_clip", "heuristic", "advice_mode", "influence", "decay", "rule")


class AdviceMixin(BaseAlgorithm):
    """Adds reward clipping and a heuristic's advice to the training episodes of an SB3 algorithm.

    Args:
        reward_clip: Learn from rewards clipped to this range.
        heuristic: A registered name or a function of the state. `predict` never uses it.
        advice_mode: "mixing" changes the probability of action 1 of two, and "shaping" the reward.
        influence: The advice's initial weight.
        decay: The weight's factor for each episode.
        rule: "blend" or "scale", as in `HeuristicMixing`.
    """

    def __init__(
        self,
        *args: Any,
        reward_clip: tuple[float, float] | None = None,
        heuristic: Heuristic | None = None,
        advice_mode: str = "mixing",
        influence: float = 0.4,
        decay: float = 1.0,
        rule: str = "blend",
        **kwargs: Any,
    ) -> None:
        self.reward_clip, self.heuristic, self.advice_mode = reward_clip, heuristic, advice_mode
        self.influence, self.decay, self.rule = influence, decay, rule
        super().__init__(*args, **kwargs)

    def _setup_advice(self) -> None:
        """Validate the arguments, and connect the heuristic to the current env."""
        validate_fields(AdviceConfig, {name: getattr(self, name) for name in ADVICE_FIELDS[2:]})
        if self.reward_clip is not None:
            validation.validate_interval("reward_clip", self.reward_clip)
        if self.heuristic is not None and self.advice_mode == "mixing":
            self._require_two_actions("mixing")
        self._advisers = []
        if self.heuristic is not None and self.env is not None:
            base = self.env.unwrapped
            envs = [base.envs] if isinstance(base, FlappyVecEnv) else getattr(base, "envs", None)
            if envs is None:
                raise ValueError(f"a heuristic cannot read the state of a {type(base).__name__}: use make_vec_env")
            self._advisers = [Adviser(env, self.heuristic) for env in envs]

    def _require_two_actions(self, feature: str) -> None:
        if self.action_space != spaces.Discrete(2):
            if self.env is not None and self.env.has_attr("game"):
                self.env.get_attr("game")[0].require_two_actions(feature)  # its error names the game
            raise ValueError(f"{feature} needs Discrete(2) actions, not {self.action_space}")

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._setup_advice()  # `set_env` may have replaced the env
        return super()._setup_learn(*args, **kwargs)

    def _get_advice(self, indices: np.ndarray) -> np.ndarray:
        """Return an action or `NO_ADVICE` for the current state of each env in `indices`."""
        if not self._advisers:
            return np.full(len(indices), NO_ADVICE)
        if len(self._advisers) == 1:
            return self._advisers[0](indices)
        return np.concatenate([self._advisers[index]() for index in indices])

    def _get_influence(self, mode: str) -> float:
        """Return the advice's current weight in `mode`, "mixing" or "shaping". It is 0 in the unused mode."""
        is_active = self.heuristic is not None and self.advice_mode == mode
        return compute_influence(self.influence, self.decay, self._episode_num) if is_active else 0.0

    def _transform_rewards(self, rewards: np.ndarray, actions: np.ndarray, advice: np.ndarray) -> np.ndarray:
        """Return the rewards to learn from: clipped, and then shaped."""
        if self.reward_clip is not None:
            rewards = rewards.clip(*self.reward_clip)
        if influence := self._get_influence("shaping"):
            rewards = rewards + compute_shaping_reward(actions, advice, influence)
        return rewards

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_advisers"]
