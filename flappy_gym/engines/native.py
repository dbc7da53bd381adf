"""The native engine: one record for each env, and one compiled call for the batch."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import DTypeLike

from flappy_gym import validation
from flappy_gym.engines.base import EngineConfig, StepResult
from flappy_gym.engines.episode import DRAW_COURSE, StepParameters, reset_env, step_env
from flappy_gym.engines.records import create_records, get_array, records_from_dict, records_to_dict, require_range
from flappy_gym.games import GameSpec
from flappy_gym.games.rules import get_kernel, observe
from flappy_gym.rendering.renderer import Renderer
from flappy_gym.rendering.view import View


class NativeEngine:
    """Implements `Engine` with the game's compiled rules."""

    def __init__(self, game: GameSpec, config: EngineConfig, num_envs: int) -> None:
        self.game, self.config = game, config
        self.records = create_records(game, config.options, num_envs)
        assignable = [name for name, option in game.options.items() if option.assignable]
        self._next_options = {name: self.records[name].copy() for name in assignable}
        self._has_pending_options = False  # whether a record may differ from `_next_options`
        self._state_size = len(game.state_names)
        self._step_parameters = config.step_parameters
        self._load_kernels()

    @staticmethod
    def get_bytes_per_env(game: GameSpec) -> int:
        return game.record.itemsize + 64  # with a step's results

    def seed(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.records["seed"][indices] = seeds
        self.records["games"][indices] = 0

    def get_option(self, name: str) -> np.ndarray:
        return self._next_options[name].copy()

    def set_option(self, name: str, values: np.ndarray) -> None:
        self._next_options[name][:] = values
        self._has_pending_options = True

    def reset(self, indices: np.ndarray, overrides: Mapping[str, np.ndarray] | None = None) -> None:
        if self._has_pending_options:
            self._apply_pending_options(indices)
        courses = _NO_COURSES
        for name, values in (overrides or {}).items():
            if name == "course":
                courses = values
            else:
                self.records[name][indices] = values
                self._has_pending_options = True
        self._kernels.reset(self.records, indices, courses, self.config.course_set)

    def step(self, indices: np.ndarray, actions: np.ndarray, autoreset: bool) -> StepResult:
        count, empty, config = len(indices), np.empty, self.config
        if self._has_pending_options and autoreset and not (is_playing := self.records["playing"][indices]).all():
            validation.validate_actions(actions, count)
            self._apply_pending_options(indices[~is_playing])
        arrays = (
            empty((count, self._state_size), np.float32),
            empty(count),
            empty(count, bool),
            empty(count, bool),
            empty(count, np.int64),
            empty(count, np.int64),
            empty(count, bool),
        )
        parameters, records = self._step_parameters, self.records
        if not self._kernels.step(
            records, indices, actions, autoreset, parameters, config.max_steps, config.course_set, *arrays
        ):
            validation.validate_actions(actions, count)
            done_indices = indices[~records["playing"][indices]]
            raise ResetNeeded(
                f"the episodes of envs {done_indices.tolist()} are done: reset them before the next step"
            )
        return StepResult._make(arrays)

    def step_one(self, action: int, state: np.ndarray) -> tuple[float, bool, int, int]:
        return self._step_one(self.records, action, self._step_parameters, state)

    def get_states(self, indices: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        states = np.empty((len(indices), self._state_size), dtype)
        self._kernels.observe(self.records, indices, states)
        return states

    def render(self, indices: np.ndarray, view: View) -> np.ndarray:
        return self._renderer.render(self.records, indices, view)

    def state_dict(self) -> dict[str, np.ndarray]:
        return records_to_dict(self.records) | {
            f"next_{name}": self.get_option(name) for name in self._next_options
        }

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        records = records_from_dict(state, self.game, self.config.options, len(self.records))
        next_options = {name: get_array(state, f"next_{name}", records[name]) for name in self._next_options}
        for name, values in next_options.items():
            require_range(name, values, self.game.options[name].low, self.game.options[name].high)
        self.records[:] = records
        for name, values in next_options.items():
            self.set_option(name, values)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_kernels", "_step_one", "_renderer")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Numba dispatches twice as fast on the dtype object that it saw first as on an equal copy.
        self.records = self.records.view(self.game.record)
        self._load_kernels()

    def _load_kernels(self) -> None:
        self._kernels = _Kernels(self.game)
        self._step_one = get_kernel(_step_one, self.game)
        self._renderer = Renderer(self.game, self.game.get_properties(self.config.options), self.config.theme)

    def _apply_pending_options(self, indices: np.ndarray) -> None:
        for name, values in self._next_options.items():
            self.records[name][indices] = values[indices]
        self._has_pending_options = any(
            (self.records[name] != values).any() for name, values in self._next_options.items()
        )


_NO_COURSES = np.empty(0, np.int64)


class _Kernels:
    """Creates each kernel on first use, since hashing its dependencies takes a millisecond or two."""

    def __init__(self, game: GameSpec) -> None:
        self._game = game

    @functools.cached_property
    def reset(self) -> Callable[..., None]:
        return get_kernel(_reset, self._game)

    @functools.cached_property
    def observe(self) -> Callable[..., None]:
        return get_kernel(_observe, self._game)

    @functools.cached_property
    def step(self) -> Callable[..., bool]:
        return get_kernel(_step, self._game)


def _reset(records: np.ndarray, indices: np.ndarray, courses: np.ndarray, course_set: np.ndarray) -> None:
    for i in range(len(indices)):
        reset_env(records[indices[i]], courses[i] if len(courses) else DRAW_COURSE, course_set)


def _observe(records: np.ndarray, indices: np.ndarray, states: np.ndarray) -> None:
    for i in range(len(indices)):
        observe(records[indices[i]], states[i])


def _step_one(
    records: np.ndarray, action: int, parameters: StepParameters, state: np.ndarray
) -> tuple[float, bool, int, int]:
    s = records[0]
    reward = step_env(s, action, parameters)
    observe(s, state)
    return reward, s["dead"], s["score"], s["course"]


def _step(
    records: np.ndarray,
    indices: np.ndarray,
    actions: np.ndarray,
    autoreset: bool,
    parameters: StepParameters,
    max_steps: int,
    course_set: np.ndarray,
    states: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    scores: np.ndarray,
    courses: np.ndarray,
    restarted: np.ndarray,
) -> bool:
    """Return False, with nothing changed, if an action is not 0 or 1, or an env is done without `autoreset`."""
    invalid = 0
    for i in range(len(indices)):
        invalid |= actions[i] >> 1
    if not autoreset:
        for i in range(len(indices)):
            invalid |= not records[indices[i]]["playing"]
    if invalid:
        return False

    for i in range(len(indices)):
        s = records[np.uint64(indices[i])]
        restarted[i] = is_done = not s["playing"]
        if is_done:
            reset_env(s, DRAW_COURSE, course_set)
            rewards[i] = 0.0
        else:
            rewards[i] = step_env(s, actions[i], parameters)
    # A single loop would spill registers.
    for i in range(len(indices)):
        s = records[np.uint64(indices[i])]
        is_terminated, is_truncated, score, course = s["dead"], s["steps"] == max_steps, s["score"], s["course"]
        observe(s, states[i])
        terminated[i], truncated[i], scores[i], courses[i] = is_terminated, is_truncated, score, course
        if is_truncated:
            s["playing"] = False
    return True
