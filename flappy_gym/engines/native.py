"""The native engine: one record for each env, and one compiled call for the batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import DTypeLike

from flappy_gym import validation
from flappy_gym.engines.episode import (
    DRAW_COURSE,
    STICKY_RECORD,
    StepParameters,
    draw_sticky_action,
    reset_env,
    seed_sticky_actions,
    step_env,
)
from flappy_gym.games import GameSpec
from flappy_gym.games.rules import get_action_count, get_entry_point, get_kernel, has_won, observe
from flappy_gym.kernels.jit import kernel
from flappy_gym.rendering.renderer import Renderer
from flappy_gym.rendering.view import View

NO_LIMIT = -1
_NO_COURSES = np.empty(0, np.int64)


class EngineConfig(NamedTuple):
    """The validated keywords that determine an episode."""

    options: Mapping[str, Any]  # every option of the game, as given to the constructor
    course_set: np.ndarray  # from `encode_course_set`
    rewards: Mapping[str, float]
    frame_skip: int
    max_steps: int  # or NO_LIMIT
    theme: int  # an index into THEMES
    repeat_action_probability: float

    @property
    def step_parameters(self) -> StepParameters:
        """The argument of `step_env` and `compute_reward`."""
        rewards = (self.rewards[name] for name in ("positive", "negative", "tick", "loss", "win"))
        return self.frame_skip, *rewards  # type: ignore[return-value]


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
        won: bool. True where the episode terminated in a win.
    """

    states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    scores: np.ndarray
    courses: np.ndarray
    restarted: np.ndarray
    won: np.ndarray


class Engine:
    """A batch of envs of one game. `indices` is always an int64 array of valid indices, which the caller checks.

    Attributes:
        records: Each env's state, of dtype `game.record`, for heuristics to read.
        scores: A view of each env's score. `courses`, `seeds` and `wins` are similar views.
        option_ranges: For each env and assignable option, the `encode_range` of the values for its next episode.
        sticky: Each env's STICKY_RECORD, or None without sticky actions.
        buffers: A view of each array that determines future steps.
    """

    extra_bytes_per_env = 64  # beside its record: a step's results

    def __init__(self, game: GameSpec, config: EngineConfig, num_envs: int) -> None:
        self.game, self.config = game, config
        self.records = create_records(game, config.options, num_envs)
        self.option_ranges = np.empty((num_envs, len(game.assignable_options), 3), np.int64)
        for name in game.assignable_options:
            self.get_option_ranges(name)[:] = encode_range(config.options[name])
        self.sticky = np.zeros(num_envs, STICKY_RECORD) if config.repeat_action_probability else None
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("game", "config", "records", "option_ranges", "sticky")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        game, config = self.game, self.config
        # Numba dispatches twice as fast on the dtype object that it saw first as on an equal copy.
        self.records = records = self.records.view(game.record)
        self.scores, self.courses, self.seeds = records["score"], records["course"], records["seed"]
        self.wins = records["won"]
        self.buffers: dict[str, np.ndarray] = {
            "records": records.view(np.uint8),
            "option_ranges": self.option_ranges,
        }
        if self.sticky is not None:
            self.sticky = self.sticky.view(STICKY_RECORD)
            self.buffers["sticky"] = self.sticky.view(np.int64).reshape(-1, 2)
        self._state_size, self._step_parameters = len(game.state_names), config.step_parameters
        self._step_arguments = (
            *(self._step_parameters, config.max_steps, config.course_set, self.option_ranges),
            *(self.sticky, config.repeat_action_probability),
        )
        self._reset, self._observe = get_kernel(_reset, game), get_kernel(_observe, game)
        self._step: Any = None  # these two are compiled at their first call
        self._step_one: Any = None
        self._renderer = Renderer(game, game.get_properties(config.options), config.theme)

    def seed(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        """Rewind each env to the start of the sequence of courses of its uint64 seed."""
        self.seeds[indices] = seeds
        self.records["games"][indices] = 0
        if self.sticky is not None:
            _seed_sticky_actions(self.sticky, indices, seeds)

    def get_option_ranges(self, name: str) -> np.ndarray:
        """Return a view of one option's `option_ranges`. A change holds from each env's next episode."""
        return self.option_ranges[:, self.game.assignable_options.index(name)]

    def reset(self, indices: np.ndarray, overrides: Mapping[str, np.ndarray] | None = None) -> None:
        """Start an episode in each env. `overrides` has a course, or an option's encoded range, for each index."""
        courses, option_ranges = _NO_COURSES, self.option_ranges
        for name, values in (overrides or {}).items():
            if name == "course":
                courses = values
            else:
                option_ranges = option_ranges.copy()
                option_ranges[indices, self.game.assignable_options.index(name)] = values
        self._reset(self.records, indices, courses, self.config.course_set, option_ranges)

    def step(self, indices: np.ndarray, actions: np.ndarray, autoreset: bool) -> StepResult:
        """Apply int64 `actions[i]` in env `indices[i]`. On an error, no env has changed."""
        count, empty = len(indices), np.empty
        arrays = (
            empty((count, self._state_size), np.float32),
            empty(count),
            empty(count, bool),
            empty(count, bool),
            empty(count, np.int64),
            empty(count, np.int64),
            empty(count, bool),
            empty(count, bool),
        )
        arguments = (self.records, indices, actions, autoreset, *self._step_arguments, *arrays)
        if self._step is None:
            self._step = get_entry_point(_step, self.game, arguments)
        if not self._step(*arguments):
            validation.validate_actions(actions, count, len(self.game.actions))
            done_indices = indices[~self.records["playing"][indices]].tolist()
            raise ResetNeeded(f"the episodes of envs {done_indices} are done: reset them before the next step")
        return StepResult._make(arrays)

    def step_one(self, action: int, state: np.ndarray) -> tuple[float, bool, int, int]:
        """Step env 0 and write its state vector to `state`. Return the reward, terminated, score and course."""
        if self.sticky is not None:
            action = _draw_sticky_action(self.sticky, self.records, action, self.config.repeat_action_probability)
        if self._step_one is None:
            self._step_one = get_entry_point(_step_one, self.game, (self.records, 0, self._step_parameters, state))
        return self._step_one(self.records, action, self._step_parameters, state)

    def get_states(self, indices: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        states = np.empty((len(indices), self._state_size), dtype)
        self._observe(self.records, indices, states)
        return states

    def render(self, indices: np.ndarray, view: View) -> np.ndarray:
        """Return `view` of the current frames, in a newly allocated array."""
        return self._renderer.render(self.records, indices, view)


def create_records(game: GameSpec, options: Mapping[str, Any], num_envs: int) -> np.ndarray:
    """Return zeroed records that hold `options`."""
    records = np.zeros(num_envs, game.record)
    for name in options.keys() & set(game.record.names or ()):
        records[name] = encode_range(options[name])[0]
    return records


def encode_range(values: int | range) -> tuple[int, int, int]:
    """Return the first of an option's values, their count and their stride."""
    if isinstance(values, int):
        return values, 1, 1
    return values[0], len(values), values.step if len(values) > 1 else 1


def decode_range(first: int, count: int, stride: int) -> int | range:
    return first if count == 1 else range(first, first + count * stride, stride)


@kernel
def _seed_sticky_actions(sticky: np.ndarray, indices: np.ndarray, seeds: np.ndarray) -> None:
    for i in range(len(indices)):
        seed_sticky_actions(sticky[indices[i]], seeds[i])


@kernel
def _draw_sticky_action(sticky: np.ndarray, records: np.ndarray, action: int, probability: float) -> int:
    return draw_sticky_action(sticky[0], records[0], action, probability)


def _reset(
    records: np.ndarray, indices: np.ndarray, courses: np.ndarray, course_set: np.ndarray, option_ranges: np.ndarray
) -> None:
    for i, index in enumerate(indices):
        reset_env(records[index], courses[i] if len(courses) else DRAW_COURSE, course_set, option_ranges[index])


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
    option_ranges: np.ndarray,
    sticky: np.ndarray | None,
    repeat_action_probability: float,
    states: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    scores: np.ndarray,
    courses: np.ndarray,
    restarted: np.ndarray,
    won: np.ndarray,
) -> bool:
    """Return False, with nothing changed, if an action is out of range, or an env is done without `autoreset`."""
    invalid = 0
    for i in range(len(indices)):
        invalid |= int(np.uint64(actions[i]) >= np.uint64(get_action_count()))
    if not autoreset:
        for i in range(len(indices)):
            invalid |= not records[indices[i]]["playing"]
    if invalid:
        return False

    for i in range(len(indices)):
        index = np.uint64(indices[i])
        s = records[index]
        restarted[i] = is_done = not s["playing"]
        if is_done:
            reset_env(s, DRAW_COURSE, course_set, option_ranges[index])
            rewards[i] = 0.0
        else:
            action = actions[i]
            if sticky is not None:  # Numba compiles each case separately
                action = draw_sticky_action(sticky[index], s, action, repeat_action_probability)
            rewards[i] = step_env(s, action, parameters)
    # A single loop would spill registers.
    for i in range(len(indices)):
        s = records[np.uint64(indices[i])]
        is_terminated, is_truncated, score, course = s["dead"], s["steps"] == max_steps, s["score"], s["course"]
        observe(s, states[i])
        terminated[i], truncated[i], scores[i], courses[i] = is_terminated, is_truncated, score, course
        won[i] = has_won(s)
        if is_truncated:
            s["playing"] = False
    return True
