"""The reset and the step of one env, which every engine compiles into its kernels."""

import numpy as np

from flappy_gym.engines.courses import draw_course
from flappy_gym.games.rules import reset, step_with_frame_skip
from flappy_gym.kernels.jit import Record, inline

DRAW_COURSE = -1

type StepParameters = tuple[int, float, float, float]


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
