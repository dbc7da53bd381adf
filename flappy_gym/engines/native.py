"""The native engine: one record for each env, and one compiled call for the batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import DTypeLike

from flappy_gym import validation
from flappy_gym.engines.episode import DRAW_COURSE, StepParameters, reset_env, step_env
from flappy_gym.games import GameSpec
from flappy_gym.games.rules import get_kernel, observe
from flappy_gym.rendering.renderer import Renderer
from flappy_gym.rendering.view import View

NO_LIMIT = -1
_NO_COURSES = np.empty(0, np.int64)


class EngineConfig(NamedTuple):
    """The validated keywords that determine an episode."""

    options: Mapping[str, int]  # every option of the game, as given to the constructor
    course_set: np.ndarray  # from `encode_course_set`
    rewards: Mapping[str, float]
    frame_skip: int
    max_steps: int  # or NO_LIMIT
    theme: int  # an index into THEMES

    @property
    def step_parameters(self) -> tuple[int, float, float, float]:
        """The argument of `step_env` and `compute_reward`."""
        return self.frame_skip, self.rewards["positive"], self.rewards["loss"], self.rewards["tick"]


class StepResult(NamedTuple):
    """The result of a step, in newly allocated arrays with a row for each env that took it.

    Attributes:
        states: float32 state vectors.
        rewards: float64.
        terminated: bool.
        truncated: bool.
        scores: int64.
        courses: int64.
        restarted: bool. True where next-step autoreset started an episode in place of the step.
    """

    states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    scores: np.ndarray
    courses: np.ndarray
    restarted: np.ndarray


class Engine:
    """A batch of envs of one game. `indices` is always an int64 array of valid indices, which the caller checks.

    Attributes:
        records: Each env's state, of dtype `game.record`, for heuristics to read.
        scores: A view of each env's score. `courses` and `seeds` are similar views.
        next_options: The value of each assignable option for each env's next episode.
    """

    extra_bytes_per_env = 64  # beside its record: a step's results

    def __init__(self, game: GameSpec, config: EngineConfig, num_envs: int) -> None:
        self.game, self.config = game, config
        self.records = records = create_records(game, config.options, num_envs)
        self.next_options = {name: records[name].copy() for name in game.options if game.options[name].assignable}
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("game", "config", "records", "next_options")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        game, config = self.game, self.config
        # Numba dispatches twice as fast on the dtype object that it saw first as on an equal copy.
        self.records = records = self.records.view(game.record)
        self.scores, self.courses, self.seeds = records["score"], records["course"], records["seed"]
        self._has_pending_options = True  # whether a record may differ from `next_options`
        self._state_size, self._step_parameters = len(game.state_names), config.step_parameters
        self._reset, self._observe = get_kernel(_reset, game), get_kernel(_observe, game)
        self._step, self._step_one = get_kernel(_step, game), get_kernel(_step_one, game)
        self._renderer = Renderer(game, game.get_properties(config.options), config.theme)

    def seed(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        """Rewind each env to the start of the sequence of courses of its uint64 seed."""
        self.seeds[indices] = seeds
        self.records["games"][indices] = 0

    def set_option(self, name: str, values: np.ndarray) -> None:
        """Set an assignable option, with a value for each env, from each env's next episode on."""
        self.next_options[name][:] = values
        self._has_pending_options = True

    def reset(self, indices: np.ndarray, overrides: Mapping[str, np.ndarray] | None = None) -> None:
        """Start an episode in each env. `overrides` sets "course" or an option for it, with a value per index."""
        if self._has_pending_options:
            self._apply_pending_options(indices)
        courses = _NO_COURSES
        for name, values in (overrides or {}).items():
            if name == "course":
                courses = values
            else:
                self.records[name][indices] = values
                self._has_pending_options = True
        self._reset(self.records, indices, courses, self.config.course_set)

    def step(self, indices: np.ndarray, actions: np.ndarray, autoreset: bool) -> StepResult:
        """Apply int64 `actions[i]` in env `indices[i]`. On an error, no env has changed."""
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
        if not self._step(
            records, indices, actions, autoreset, parameters, config.max_steps, config.course_set, *arrays
        ):
            validation.validate_actions(actions, count)
            done_indices = indices[~records["playing"][indices]].tolist()
            raise ResetNeeded(f"the episodes of envs {done_indices} are done: reset them before the next step")
        return StepResult._make(arrays)

    def step_one(self, action: int, state: np.ndarray) -> tuple[float, bool, int, int]:
        """Step env 0 and write its state vector to `state`. Return the reward, terminated, score and course."""
        return self._step_one(self.records, action, self._step_parameters, state)

    def get_states(self, indices: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        states = np.empty((len(indices), self._state_size), dtype)
        self._observe(self.records, indices, states)
        return states

    def render(self, indices: np.ndarray, view: View) -> np.ndarray:
        """Return `view` of the current frames, in a newly allocated array."""
        return self._renderer.render(self.records, indices, view)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return a writable view of everything that determines future steps."""
        self._has_pending_options = True
        fields = {name: self.records[name] for name in self.records.dtype.names or ()}
        return fields | {f"next_{name}": values for name, values in self.next_options.items()}

    def _apply_pending_options(self, indices: np.ndarray) -> None:
        self._has_pending_options = False
        for name, values in self.next_options.items():
            self.records[name][indices] = values[indices]
            self._has_pending_options |= bool((self.records[name] != values).any())


def create_records(game: GameSpec, options: Mapping[str, int], num_envs: int) -> np.ndarray:
    """Return zeroed records that hold `options`."""
    records = np.zeros(num_envs, game.record)
    for name in options.keys() & set(game.record.names or ()):
        records[name] = options[name]
    return records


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
