"""FlappyBird's draw list."""

import numpy as np

from flappy_gym.games.flappybird.constants import (
    BIRD_COLOR_COUNT,
    BIRD_X,
    BLACK_BACKGROUND,
    FIRST_BIRD_SPRITE,
    FIRST_PIPE_SPRITE,
    GROUND_PERIOD,
    GROUND_ROW,
    HEIGHT,
    PIPE_COLOR_COUNT,
    PIPE_COUNT,
    PIPE_SPEED,
    PIPE_WIDTH,
    POSE_COUNT,
    SKY_COUNT,
    TICKS_PER_POSE,
)
from flappy_gym.games.rules import append_sprite
from flappy_gym.games.spec import THEMES
from flappy_gym.kernels.jit import Record, inline
from flappy_gym.kernels.random import BIRD_STREAM, PIPE_STREAM, SKY_STREAM, uniform

_VARIED_THEME, _BLACK_THEME = THEMES.index("varied"), THEMES.index("black")


@inline
def choose_colors(course: int, varied: bool) -> tuple[int, int, int]:
    """Return the indices of an episode's sky, bird color and pipe color."""
    if not varied:
        return 0, 0, 0
    return (
        int(uniform(course, SKY_STREAM, 0) * SKY_COUNT),
        int(uniform(course, BIRD_STREAM, 0) * BIRD_COLOR_COUNT),
        int(uniform(course, PIPE_STREAM, 0) * PIPE_COLOR_COUNT),
    )


@inline
def build_draw_list(s: Record, theme: int, out: np.ndarray) -> tuple[int, int]:
    sky, bird, pipe = choose_colors(s["course"], theme == _VARIED_THEME)
    upper = FIRST_PIPE_SPRITE + 2 * pipe
    count = 0
    for slot in range(PIPE_COUNT):
        left, top = int(s["x"][slot]) - PIPE_WIDTH // 2, int(s["top"][slot])
        count = append_sprite(out, count, upper, left, top - GROUND_ROW, GROUND_ROW)
        count = append_sprite(out, count, upper + 1, left, top + s["pipe_gap"], GROUND_ROW)
    count = append_sprite(out, count, sky, -(s["ticks"] * PIPE_SPEED % GROUND_PERIOD), GROUND_ROW, HEIGHT)
    pose = abs(s["ticks"] // TICKS_PER_POSE % 4 - 2)  # down, level, up, level
    background = BLACK_BACKGROUND if theme == _BLACK_THEME else sky
    return background, append_sprite(
        out, count, FIRST_BIRD_SPRITE + POSE_COUNT * bird + pose, BIRD_X, s["y"], HEIGHT
    )
