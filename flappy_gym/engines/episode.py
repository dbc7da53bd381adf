"""The reset and the step of one env, which every engine compiles into its kernels."""

from collections.abc import Collection

import numpy as np

from flappy_gym import validation
from flappy_gym.games.rules import has_won, reset, set_options, step_with_frame_skip
from flappy_gym.kernels.jit import Record, inline
from flappy_gym.kernels.random import FIRST_TRAINING_COURSE, draw_bits

type Courses = int | Collection[int] | None
type StepParameters = tuple[int, float, float, float, float, float]

DRAW_COURSE = -1
# One env's sticky actions: the last executed action, and a linear congruential generator (Knuth's MMIX).
STICKY_RECORD = np.dtype([("action", np.int64), ("bits", np.uint64)])
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
# A course set is uint64: its size, first course and stride, then the courses themselves unless they form a range.
# Size 0 stands for all the training courses.
_HEADER_SIZE = 3


def encode_course_set(course: Courses) -> np.ndarray:
    """Validate and encode the `course=` keyword. Equal sequences give equal arrays, and a range is not expanded."""
    if course is None:
        return np.zeros(_HEADER_SIZE, np.uint64)
    courses = validation.normalize_courses(course)
    if isinstance(courses, range):
        return np.array([courses.index(courses[-1]) + 1, courses[0], courses.step % 2**64], np.uint64)
    return np.array([len(courses), 0, 0, *courses], np.uint64)


def decode_course_set(course_set: np.ndarray) -> int | range | tuple[int, ...] | None:
    size, first, stride = int(course_set[0]), int(course_set[1]), int(course_set.view(np.int64)[2])
    if len(course_set) > _HEADER_SIZE:
        return tuple(course_set[_HEADER_SIZE:].tolist())
    return None if size == 0 else first if size == 1 else range(first, first + size * stride, stride)


@inline
def draw_course(s: Record, course_set: np.ndarray) -> np.int64:
    """Return the next course of the sequence that the record's seed fixes."""
    size = course_set[0]
    if size == 1:
        return np.int64(course_set[1])
    s["games"] += 1
    bits = draw_bits(s["seed"], s["games"])
    if size == 0:
        return FIRST_TRAINING_COURSE + np.int64(bits >> np.uint64(2))
    if len(course_set) > _HEADER_SIZE:
        return np.int64(course_set[_HEADER_SIZE + np.int64(bits % size)])
    return np.int64(course_set[1] + course_set[2] * (bits % size))


@inline
def reset_env(s: Record, course: int, course_set: np.ndarray, option_ranges: np.ndarray | None = None) -> None:
    """Start an episode on `course`, or on the next course from `course_set` if `course` is DRAW_COURSE."""
    s["course"] = draw_course(s, course_set) if course == DRAW_COURSE else course
    s["score"] = s["steps"] = 0
    s["dead"] = s["won"] = False
    s["playing"] = True
    if option_ranges is not None:
        set_options(s, option_ranges)
    reset(s)


@inline
def seed_sticky_actions(sticky: Record, seed: int) -> None:
    sticky["bits"] = draw_bits(seed, -1)  # the courses take the counters from 1 up


@inline
def draw_sticky_action(sticky: Record, s: Record, action: int, probability: float) -> int:
    """Return the previous step's action with `probability`, or else `action`. Before the first step it is 0."""
    sticky["bits"] = bits = sticky["bits"] * _MULTIPLIER + _INCREMENT
    is_repeated = np.int64(bits >> np.uint64(11)) < np.int64(probability * 2.0**53)
    previous_action = sticky["action"] * (s["steps"] > 0)
    sticky["action"] = action = action + (previous_action - action) * is_repeated  # a branch is unpredictable
    return action


@inline
def compute_reward(parameters: StepParameters, counts: tuple[int, int, int], terminated: bool, won: bool) -> float:
    """Return a step's reward, from the counts of its positive rewards, negative rewards and ticks."""
    _, positive, negative, tick, loss, win = parameters
    reward = counts[2] * tick + counts[0] * positive + (counts[1] * negative if counts[1] else 0.0)
    return reward + ((win if won else loss) if terminated else 0.0)


@inline
def step_env(s: Record, action: int, parameters: StepParameters) -> float:
    """Advance one step, and return its reward."""
    counts = step_with_frame_skip(s, action, parameters[0])
    s["steps"] += 1
    s["playing"] = not s["dead"]
    return compute_reward(parameters, counts, s["dead"], has_won(s))
