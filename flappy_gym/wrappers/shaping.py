"""Advice applied to an agent's rewards."""

from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from flappy_gym import validation
from flappy_gym.config import Info
from flappy_gym.heuristics import Adviser, Heuristic, compute_shaping_reward
from flappy_gym.wrappers.base import AdviceMixin, DispatchingWrapper, VectorAdviceWrapper


class ShapingMixin(AdviceMixin):
    def __init__(self, env: Any, heuristic: Heuristic = "gap", influence: float = 0.4, decay: float = 1.0) -> None:
        super().__init__(env, heuristic, influence, decay)
        self._adviser = Adviser(env, self.heuristic)
        self._action_count = len(env.unwrapped.game.actions)


class VectorHeuristicShaping(ShapingMixin, VectorAdviceWrapper):
    """`HeuristicShaping` on the native vector env."""

    def step(self, actions: ArrayLike) -> tuple[Any, Any, Any, Any, Info]:
        actions = validation.to_action_array(actions, len(self._is_acting), self._action_count)
        advice, weight = self._adviser(), self._compute_weight()
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        shaped_rewards = rewards + compute_shaping_reward(actions, advice, weight) * self._is_acting
        entries = {"advice": advice, "influence": np.full(len(advice), weight), "unshaped_reward": rewards}
        self._record_step(info, entries, terminated | truncated)
        return observations, shaped_rewards, terminated, truncated, info


class HeuristicShaping(ShapingMixin, DispatchingWrapper):
    """Adds the advice's weight to the reward of an action that follows it, and subtracts it otherwise.

    This is reward shaping as in section 2.3.3 of Atkinson's thesis (2022). Actions are executed unchanged.
    `info` gains `advice` (an action, or -1 for none, which adds nothing), `influence` and `unshaped_reward`.

    Args:
        env: An env of this package, or its native vector env.
        heuristic: A registered name, or a function from the state vector to an action or None.
        influence: The advice's initial weight, from 0 to 1.
        decay: The factor applied to the weight after each episode of any env.

    >>> import gymnasium
    >>> env = HeuristicShaping(gymnasium.make("FlappyBirdState-v0"), "projection", influence=0.25)
    >>> _ = env.reset(seed=0)
    >>> _, reward, _, _, info = env.step(0)
    >>> reward, info["unshaped_reward"]
    (-0.25, 0.0)
    """

    _vector_class = VectorHeuristicShaping

    def step(self, action: SupportsIndex) -> tuple[Any, float, bool, bool, Info]:
        action = validation.validate_action(action, self._action_count)
        advice, weight = self._adviser().item(), self._compute_weight()
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.episode_count += terminated or truncated
        entries = {"advice": advice, "influence": weight, "unshaped_reward": reward}
        shaped_reward = float(reward) + compute_shaping_reward(action, advice, weight).item()
        return observation, shaped_reward, terminated, truncated, info | entries
