"""The reset and the step of one env, which every engine compiles into its kernels."""

from collections.abc import Collection

import numpy as np

from flappy_gym import validation
from flappy_gym.games.rules import reset, step_with_frame_skip
from flappy_gym.kernels.jit import Record, inline
from flappy_gym.kernels.random import FIRST_TRAINING_COURSE, draw_bits

type Courses = int | Collection[int] | None
type StepParameters = tuple[int, float, float, float]

DRAW_COURSE = -1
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
def reset_env(s: Record, course: int, course_set: np.ndarray) -> None:
    """Start an episode on `course`, or on the next course from `course_set` if `course` is DRAW_COURSE."""
    s["course"] = draw_course(s, course_set) if course == DRAW_COURSE else course
    s["score"] = s["steps"] = 0
    s["dead"] = False
    s["playing"] = True
    reset(s)


@inline
def compute_reward(parameters: StepParameters, positive_count: int, tick_count: int, terminated: bool) -> float:
    _, positive, loss, tick = parameters
    return tick_count * tick + positive_count * positive + (loss if terminated else 0.0)


@inline
def step_env(s: Record, action: int, parameters: StepParameters) -> float:
    """Advance one step, and return its reward."""
    positive_count, tick_count = step_with_frame_skip(s, action, parameters[0])
    s["steps"] += 1
    s["playing"] = not s["dead"]
    return compute_reward(parameters, positive_count, tick_count, s["dead"])
