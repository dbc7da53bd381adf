"""Applies advice by the formulas of Atkinson's thesis (2022): probability mixing and reward shaping."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from flappy_gym import validation
from flappy_gym.heuristics.advice import Adviser
from flappy_gym.heuristics.registry import Heuristic
from flappy_gym.kernels.jit import inline, kernel
from flappy_gym.kernels.random import SAMPLING_STREAM, uniform

RULES = ("scale", "blend")


def mix[Probabilities](p: Probabilities, advice: Any, influence: Any, rule: str) -> Probabilities:
    """Mix advice into flap probabilities. With torch tensors, the result is differentiable.

    Args:
        p: Flap probabilities, as a NumPy array or a torch tensor.
        advice: 1 to flap, 0 not to, or -1 for none, of the same kind and shape.
        influence: The advice's weight w, from 0 to 1.
        rule: "scale" multiplies p by 1 + w or 1 - w, up to 1. "blend" interpolates between p and the advice.

    Returns:
        The flap probabilities after advice.

    Raises:
        ValueError: If `rule` is unknown, or `influence` is a number outside [0, 1].

    >>> mix(np.full(3, 0.5), np.array([1, 0, -1]), 0.4, "scale")
    array([0.7, 0.3, 0.5])
    """
    if isinstance(influence, int | float):
        validation.validate_float("influence", influence, 0, 1)
    is_scale_rule = validation.validate_choice("rule", rule, RULES) == "scale"
    return compute_mixed_probability(p, advice, influence, is_scale_rule)


def compute_mixed_probability(p: Any, advice: Any, influence: Any, is_scale_rule: bool) -> Any:
    """The arithmetic of `mix`, which Numba can compile too."""
    weight = (advice >= 0) * influence
    mixed = p * (1 + weight * (2 * advice - 1)) if is_scale_rule else (1 - weight) * p + weight * advice
    return mixed - (mixed > 1) * (mixed - 1)


_compute_mixed_probability = inline(compute_mixed_probability)


def compute_influence(influence: float, decay: float, episode_count: int) -> float:
    """Return the advice's weight: `influence`, multiplied by `decay` after each of `episode_count` episodes."""
    return influence * decay**episode_count


def compute_shaping_reward(actions: ArrayLike, advice: ArrayLike, influence: float) -> np.ndarray:
    """Compute the term that reward shaping adds to the env's reward.

    Args:
        actions: The executed actions.
        advice: The advice for the states that they were taken in: an action, or -1 for none.
        influence: The advice's weight.

    Returns:
        float64: `influence` where the action follows the advice, `-influence` where not, and 0 without advice.

    >>> compute_shaping_reward([1, 1, 1], [1, 0, -1], 0.5)
    array([ 0.5, -0.5,  0. ])
    """
    advice = np.asarray(advice)
    return np.where(advice < 0, 0.0, np.where(advice == actions, float(influence), -float(influence)))


class MixingResult(NamedTuple):
    """The entries that `HeuristicMixing` adds to `info`, with a row for each env."""

    advice: np.ndarray
    influence: np.ndarray
    probability: np.ndarray
    action: np.ndarray


class Mixer:
    """Mixes a heuristic's advice into flap probabilities, and samples actions from the envs' seeds."""

    def __init__(self, env: gymnasium.Env | VectorEnv, heuristic: Heuristic) -> None:
        self.adviser = Adviser(env, heuristic)
        self._core = env.unwrapped.core  # type: ignore[union-attr]
        self._core.config.game.require_two_actions("mixing")
        self.sample_counts = np.zeros(len(self._core.indices), np.int64)

    def __call__(self, p: np.ndarray, influence: float, rule: str) -> MixingResult:
        """Sample an action for each env. The result repeats until `sample_counts` is advanced."""
        count = len(self.sample_counts)
        arrays = self.adviser(), np.empty(count), np.empty(count), np.empty(count, np.int64)
        index = _sample_actions(self._core.engine.seeds, self.sample_counts, p, influence, rule == "scale", arrays)
        if index >= 0:
            raise ValueError(f"a flap probability must be in [0, 1], not {p[index]:g}")
        return MixingResult(*arrays)


@kernel
def _sample_actions(
    seeds: np.ndarray, sample_counts: np.ndarray, p: np.ndarray, weight: float, is_scale_rule: bool, result: tuple
) -> int:
    """Fill the fields of a `MixingResult`. Return the index of a `p` outside [0, 1], or -1."""
    advice, influence, probability, action = result
    for i in range(len(seeds)):
        if not 0 <= p[i] <= 1:
            return i
        influence[i], probability[i] = weight, _compute_mixed_probability(p[i], advice[i], weight, is_scale_rule)
        action[i] = uniform(seeds[i], SAMPLING_STREAM, sample_counts[i]) < probability[i]
    return -1
