"""Advice applied to an agent's actions."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from flappy_gym import validation
from flappy_gym.config import Info, Seed, parse_seeds
from flappy_gym.heuristics import RULES, Heuristic
from flappy_gym.heuristics.mixing import Mixer, MixingResult
from flappy_gym.wrappers.base import AdviceMixin, DispatchingWrapper, VectorAdviceWrapper, get_reset_mask

ACTION_KINDS = ("probability", "discrete")
_ACTION_PROBABILITIES = (np.zeros(1), np.ones(1))


class MixingMixin(AdviceMixin):
    actions = property(lambda self: ACTION_KINDS[self._is_discrete])

    def __init__(
        self,
        env: Any,
        heuristic: Heuristic = "gap",
        influence: float = 0.4,
        decay: float = 1.0,
        rule: str = "scale",
        actions: str = "probability",
    ) -> None:
        super().__init__(env, heuristic, influence, decay, rule=rule, actions=actions)
        self.rule, self._mixer = rule, Mixer(env, self.heuristic)
        self._is_discrete = validation.validate_choice("actions", actions, ACTION_KINDS) == "discrete"
        if not self._is_discrete:
            self.action_space: Any = Box(0, 1, (1,), np.float32)
            if isinstance(env, VectorEnv):
                self.single_action_space: Any = self.action_space
                self.action_space = batch_space(self.single_action_space, env.num_envs)

    @property
    def rule(self) -> str:
        return self._rule

    @rule.setter
    def rule(self, value: str) -> None:
        self._rule = validation.validate_choice("rule", value, RULES)


class VectorHeuristicMixing(MixingMixin, VectorAdviceWrapper):
    """`HeuristicMixing` on the native vector env."""

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = get_reset_mask(options, self.num_envs)
        result = super().reset(seed=seed, options=options)
        self._mixer.sample_counts[parse_seeds(seed, mask)[0]] = 0
        return result

    def step(self, actions: ArrayLike) -> tuple[Any, Any, Any, Any, Info]:
        count = len(self._is_acting)
        p = _to_probabilities(validation.validate_actions(actions, count) if self._is_discrete else actions, count)
        result = self._mixer(p, self._compute_weight(), self._rule)
        observations, rewards, terminated, truncated, info = self.env.step(result.action)
        self._mixer.sample_counts += self._is_acting
        self._record_step(info, result._asdict(), terminated | truncated)
        return observations, rewards, terminated, truncated, info


class HeuristicMixing(MixingMixin, DispatchingWrapper):
    """Mixes a heuristic's advice into the agent's flap probability, and samples the action from the env's seed.

    This is the assistance of Atkinson's thesis (2022). `info` gains `advice`
    (1, 0, or -1 for none), `influence`, `probability` (after mixing) and `action`.

    Args:
        env: An env of a game with two actions, or its native vector env.
        heuristic: A registered name, or a function from the state vector to 1, 0 or None.
        influence: The advice's initial weight, from 0 to 1.
        decay: The factor applied to the weight after each episode of any env.
        rule: "scale" or "blend", as in `flappy_gym.heuristics.mix`.
        actions: "probability" makes the action space float32 (1,) in [0, 1]. "discrete" keeps `Discrete(2)`,
            read as a probability of 0 or 1. Use "blend" with it, since "scale" never raises a 0.

    >>> import gymnasium
    >>> env = HeuristicMixing(gymnasium.make("FlappyBirdState-v0"), "projection", influence=0.4)
    >>> _ = env.reset(seed=0)
    >>> env.step(0.5)[4]["probability"]
    0.7
    """

    _vector_class = VectorHeuristicMixing

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        result = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._mixer.sample_counts[0] = 0
        return result

    def step(self, action: ArrayLike) -> tuple[Any, Any, bool, bool, Info]:
        if self._is_discrete:
            p = _ACTION_PROBABILITIES[validation.validate_action(action)]
        else:
            p = _to_probabilities(action, 1)
        result = self._mixer(p, self._compute_weight(), self._rule)
        entries = dict(zip(MixingResult._fields, map(np.ndarray.item, result), strict=True))
        observation, reward, terminated, truncated, info = self.env.step(entries["action"])
        self._mixer.sample_counts[0] += 1
        self.episode_count += terminated or truncated
        return observation, reward, terminated, truncated, info | entries


def _to_probabilities(values: ArrayLike, count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.size != count or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"the action must be {count} flap probabilities, one per env, not {values!r}")
    return array.astype(np.float64).ravel()
