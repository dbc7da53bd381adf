"""Applies a heuristic to the envs of a batch."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from flappy_gym import validation
from flappy_gym.core import EnvCore
from flappy_gym.games.spec import NO_ADVICE
from flappy_gym.heuristics.compiler import CompiledHeuristic
from flappy_gym.heuristics.registry import Heuristic, get_heuristic

_INT64 = np.dtype(np.int64)


class Adviser:
    """A heuristic that reads the state of one env, whatever its observations and wrappers.

    Args:
        env: An env of this package, or its native vector env.
        heuristic: A registered name, or a function from the float32 state vector to 1, 0 or None.

    Raises:
        ValueError: If no heuristic has this name, or it does not support the game.

    >>> env = gymnasium.make("FlappyBirdPixels-v0")
    >>> _ = env.reset(seed=0)
    >>> Adviser(env, "projection")()
    array([1])
    """

    _function: Callable[..., Any]
    _compiled: CompiledHeuristic | None

    def __init__(self, env: gymnasium.Env | VectorEnv, heuristic: Heuristic) -> None:
        core = getattr(env.unwrapped, "core", None)
        if not isinstance(core, EnvCore):
            raise TypeError(
                f"heuristics need a flappy-gym env or its native vector env on the CPU, not {env.unwrapped}"
            )
        self.__setstate__((core, heuristic))

    def __call__(self, indices: ArrayLike | None = None) -> np.ndarray:
        """Compute advice for the current states.

        Args:
            indices: The envs to advise. By default, all.

        Returns:
            int64 with an entry for each env: 1 to flap, 0 not to, or NO_ADVICE (-1).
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
            return advice
        if self._compiled and (advice := self._compiled(core.engine.records, indices)) is not None:
            return advice
        # After an invalid result from the kernel, this raises the error that names it.
        return np.array(
            [_validate_advice(self._function(state)) for state in core.engine.get_states(indices)], np.int64
        )

    def __getstate__(self) -> tuple[EnvCore, Heuristic]:
        return self._core, self._heuristic

    def __setstate__(self, state: tuple[EnvCore, Heuristic]) -> None:
        self._core, self._heuristic = core, heuristic = state
        if callable(heuristic):
            self._function, self._is_batched, self._compiled = heuristic, False, None
        else:
            self._function, _, self._is_batched = get_heuristic(heuristic, core.config.game)
            self._compiled = None if self._is_batched else CompiledHeuristic(self._function, core.config.game)


def _validate_advice(advice: object) -> int:
    if advice is None:
        return NO_ADVICE
    try:
        return validation.validate_action(advice)
    except ValueError:
        raise ValueError(f"a heuristic must return 1, 0 or None, not {advice!r}") from None
