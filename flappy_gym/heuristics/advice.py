"""Applies a heuristic to the envs of a batch."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numba
import numpy as np
from gymnasium.vector import VectorEnv
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from flappy_gym.core import EnvCore
from flappy_gym.games.rules import bind_rules, get_action_count, observe
from flappy_gym.games.spec import NO_ADVICE, GameSpec
from flappy_gym.heuristics.actions import INVALID_ADVICE, validate_advice
from flappy_gym.heuristics.registry import Heuristic, HeuristicSpec, get_heuristic
from flappy_gym.kernels.jit import substitute

_INT64 = np.dtype(np.int64)


class Adviser:
    """A heuristic that reads the state of one env, whatever its observations and wrappers.

    Args:
        env: An env of this package, or its native vector env.
        heuristic: A registered name, or a function from the float32 state vector to an action or None. A
            function runs in Python, once for each env, unless it is decorated with `numba.njit`.

    Raises:
        ValueError: If no heuristic has this name, or it does not support the game.

    >>> env = gymnasium.make("FlappyBirdPixels-v0")
    >>> _ = env.reset(seed=0)
    >>> Adviser(env, "projection")()
    array([1])
    """

    def __init__(self, env: gymnasium.Env | VectorEnv, heuristic: Heuristic) -> None:
        core = getattr(env.unwrapped, "core", None)
        if not isinstance(core, EnvCore):
            raise TypeError(f"env must be a flappy-gym env or its native vector env, not {env.unwrapped}")
        self.__setstate__((core, heuristic))

    def __call__(self, indices: ArrayLike | None = None) -> np.ndarray:
        """Compute advice for the current states.

        Args:
            indices: The envs to advise. By default, all.

        Returns:
            int64 with an entry for each env: an action's index, or NO_ADVICE (-1).
        """
        core = self._core
        if not core.has_reset:
            core.require_reset("step")
        indices = core.indices if indices is None else core.select_indices(indices)
        if self._is_batched:
            advice = self._function(core.config, core.engine.records, indices)
            if getattr(advice, "shape", None) != indices.shape or advice.dtype != _INT64:
                raise ValueError(
                    f"heuristic {self._heuristic!r} must return int64 of shape {indices.shape}, not {advice!r}"
                )
            if not self._is_builtin:
                for value in (advice.min(initial=0), advice.max(initial=0)):
                    validate_advice(None if value == NO_ADVICE else value, len(core.config.game.actions))
            return advice
        if self._kernel:
            advice = np.empty(len(indices), np.int64)
            if self._kernel(core.engine.records, indices, self._state, advice):
                return advice
        # After an invalid result from the kernel, this raises the error that names it.
        states, action_count = core.engine.get_states(indices), len(core.config.game.actions)
        return np.array([validate_advice(self._function(state), action_count) for state in states], np.int64)

    def __getstate__(self) -> tuple[EnvCore, Heuristic]:
        return self._core, self._heuristic

    def __setstate__(self, state: tuple[EnvCore, Heuristic]) -> None:
        self._core, self._heuristic = core, heuristic = state
        game = core.config.game
        spec = HeuristicSpec(heuristic, None, False) if callable(heuristic) else get_heuristic(heuristic, game)
        self._function, self._is_batched = spec.function, spec.batched
        self._is_builtin = getattr(spec.function, "__module__", "").startswith("flappy_gym.")
        self._kernel = _compile_heuristic(spec.function, game) if is_jitted(spec.function) else None
        self._state = np.empty(len(game.state_names), np.float32)


@functools.lru_cache(maxsize=64)
def _compile_heuristic(function: Any, game: GameSpec) -> Callable[..., bool] | None:
    if function.targetoptions.get("forceobj"):
        return None
    # A callee inherits its caller's options, so this has Numba's defaults and not those of `kernel`.
    return numba.njit(substitute(bind_rules(_compute_advice, game), {_call_heuristic: function}))


def _call_heuristic(state: np.ndarray) -> int | None:
    raise NotImplementedError


def _compute_advice(records: np.ndarray, indices: np.ndarray, state: np.ndarray, advice: np.ndarray) -> bool:
    """Return False if the heuristic returned an invalid value."""
    is_valid = True
    for i in range(len(indices)):
        observe(records[indices[i]], state)
        advice[i] = value = validate_advice(_call_heuristic(state), get_action_count())
        is_valid &= value != INVALID_ADVICE
    return is_valid
