"""FlappyBird's images, drawn from shapes, and its draw list.

`Binarise` classifies by color, so birds and pipes are white or have much more red than blue, and nothing else does.
"""

import functools
from typing import NamedTuple

import numpy as np

from flappy_gym.games.flappybird.dynamics import (
    BIRD_HEIGHT,
    BIRD_WIDTH,
    BIRD_X,
    GROUND_ROW,
    HEIGHT,
    PIPE_COUNT,
    PIPE_SPEED,
    PIPE_WIDTH,
    WIDTH,
)
from flappy_gym.games.rules import append_sprite
from flappy_gym.games.spec import THEMES, SpriteSheet
from flappy_gym.kernels.jit import Record, inline
from flappy_gym.kernels.random import BIRD_STREAM, PIPE_STREAM, SKY_STREAM, uniform

_VARIED_THEME, _BLACK_THEME = THEMES.index("varied"), THEMES.index("black")
SKY_COUNT, BIRD_COLOR_COUNT, PIPE_COLOR_COUNT, POSE_COUNT = 2, 3, 2, 3
TICKS_PER_POSE = 3

# The backgrounds: each sky, then black.
BLACK_BACKGROUND = SKY_COUNT
# The sprites: a ground for each sky, an upper and a lower pipe for each color, then the birds' poses.
FIRST_PIPE_SPRITE = SKY_COUNT
FIRST_BIRD_SPRITE = FIRST_PIPE_SPRITE + 2 * PIPE_COLOR_COUNT

GROUND_PERIOD = 24
CAP_HEIGHT, CAP_OVERHANG = 24, 2
GROUND_HEIGHT = HEIGHT - GROUND_ROW
WHITE, OUTLINE_COLOR, BEAK, LOWER_BEAK = 0xFFFFFF, 0x45200C, 0xFF7A1A, 0xD9500F


class Sky(NamedTuple):
    zenith: int
    horizon: int
    orb: int
    cloud: int
    far: int
    near: int
    window: int
    hedge: int
    grass: int
    stone: int
    star_count: int


SKIES = (
    Sky(0x3C9EE8, 0xC4ECF8, 0xFFFDE8, 0xF2F9FE, 0xA3CFE8, 0x82B3D6, 0xD6EEFA, 0x4DB58A, 0x3FC476, 0xB9B4AE, 0),
    Sky(0x0A1033, 0x3D4488, 0xE9EDF7, 0x3A4280, 0x2A3168, 0x1B214D, 0xF4EEDC, 0x14504F, 0x1F7A5E, 0x4E5270, 70),
)
# The colors of each bird's body, belly and wing.
BIRDS = ((0xFFD21F, 0xFFF0A8, 0xF59B14), (0xE8392E, 0xFFC9A8, 0xA8201A), (0xFF8FC0, 0xFFE0D0, 0xD94F92))
PIPES = ((0x3F7A14, 0xB5E85A), (0x93401A, 0xF7A866))  # shadow, highlight


def draw_sprites() -> SpriteSheet:
    sprites = [_draw_ground(sky) for sky in SKIES]
    for shadow, highlight in PIPES:
        lower = _draw_lower_pipe(shadow, highlight)
        sprites += [lower[::-1], lower]
    sprites += [_draw_bird(*colors, pose) for colors in BIRDS for pose in range(POSE_COUNT)]
    backgrounds = [_draw_background(sky) for sky in SKIES]
    return SpriteSheet([*backgrounds, np.zeros_like(backgrounds[0])], sprites, GROUND_ROW)


@functools.cache
def _to_rgba(color: int, shade: float = 1.0) -> np.ndarray:
    return np.array([*(int(part * shade) for part in color.to_bytes(3)), 255], np.uint8)


def _make_gradient(first: int, second: int, weights: np.ndarray) -> np.ndarray:
    return np.rint(_to_rgba(first) * (1 - weights[:, None]) + _to_rgba(second) * weights[:, None]).astype(np.uint8)


def _draw_ellipse(
    image: np.ndarray, color: int, x: float, y: float, rx: float, ry: float, slope: float = 0
) -> None:
    half_height = ry + abs(slope) * rx
    top, left = max(int(y - half_height), 0), max(int(x - rx), 0)
    part = image[top : int(y + half_height) + 1, left : int(x + rx) + 1]
    dx, dy = np.arange(part.shape[1]) + left + 0.5 - x, np.arange(len(part))[:, None] + top + 0.5 - y
    part[(dx / rx) ** 2 + ((dy - slope * dx) / ry) ** 2 <= 1] = _to_rgba(color)


def _draw_background(sky: Sky) -> np.ndarray:
    rng = np.random.RandomState(7)  # unlike Generator, its stream never changes between NumPy versions
    image = np.empty((GROUND_ROW, WIDTH, 4), np.uint8)
    image[:] = _make_gradient(sky.zenith, sky.horizon, np.linspace(0, 1, GROUND_ROW))[:, None]
    stars = rng.randint(0, WIDTH, (2, 100))[:, : sky.star_count]
    image[stars[0], stars[1]] = _to_rgba(sky.orb)
    _draw_ellipse(image, sky.orb, 226, 70, 22, 22)
    for x, y in ((46, 112), (176, 176), (272, 236), (70, 250)):
        for dx, dy, rx, ry in ((0, 5, 36, 8), (-13, -1, 14, 10), (8, -5, 17, 14)):
            _draw_ellipse(image, sky.cloud, x + dx, y + dy, rx, ry)
    for color, tallest in ((sky.far, 120), (sky.near, 84)):
        left = -6
        while left < WIDTH:
            width, height = rng.randint(20, 36), rng.randint(tallest // 2, tallest)
            tower = image[GROUND_ROW - height : GROUND_ROW, max(left, 0) : left + width]
            tower[:] = _to_rgba(color)
            for row, column in np.ndindex(height // 9, (tower.shape[1] - 3) // 7):
                if color == sky.near and rng.rand() < 0.55:
                    tower[5 + 9 * row : 9 + 9 * row, 4 + 7 * column : 7 + 7 * column] = _to_rgba(sky.window)
            left += width + rng.randint(0, 5)
    for x in range(0, WIDTH + 20, 20):
        _draw_ellipse(image, sky.hedge, x, GROUND_ROW, 16, rng.randint(12, 24))
    return np.stack([np.pad(image[..., channel], ((0, GROUND_HEIGHT), (0, 0))) for channel in range(3)], -1)


def _draw_ground(sky: Sky) -> np.ndarray:
    """A strip of turf on a stone wall, one period wider than the screen."""
    y, x = np.indices((GROUND_HEIGHT, WIDTH + GROUND_PERIOD))
    image = np.full((*y.shape, 4), _to_rgba(sky.stone))
    row = (y - 8) // 12
    image[((y - 8) % 12 >= 10) | ((x + row * GROUND_PERIOD // 2) % GROUND_PERIOD < 2)] = _to_rgba(sky.stone, 0.6)
    fringe = 9 + abs(x % 12 - 6)
    image[y < fringe + 2] = _to_rgba(sky.grass, 0.6)
    image[y < fringe] = _to_rgba(sky.grass)
    image[y < 2] = _to_rgba(sky.grass, 0.45)
    return image


def _draw_lower_pipe(shadow: int, highlight: int) -> np.ndarray:
    def draw_tube_row(width: int) -> np.ndarray:
        row = _make_gradient(shadow, highlight, np.interp(np.linspace(0, 1, width), (0, 0.3, 1), (0.4, 1, 0)))
        row[:2] = row[-2:] = _to_rgba(OUTLINE_COLOR)
        return row

    image = np.zeros((GROUND_ROW, PIPE_WIDTH, 4), np.uint8)
    image[:, CAP_OVERHANG:-CAP_OVERHANG] = draw_tube_row(PIPE_WIDTH - 2 * CAP_OVERHANG)
    image[CAP_HEIGHT : CAP_HEIGHT + 3, CAP_OVERHANG + 2 : -CAP_OVERHANG - 2] = _to_rgba(shadow)
    image[:CAP_HEIGHT] = draw_tube_row(PIPE_WIDTH)
    image[:2] = image[CAP_HEIGHT - 2 : CAP_HEIGHT] = _to_rgba(OUTLINE_COLOR)
    return image


def _draw_bird(body: int, belly: int, wing: int, pose: int) -> np.ndarray:
    image = np.zeros((BIRD_HEIGHT, BIRD_WIDTH, 4), np.uint8)

    def draw_outlined(color: int, x: float, y: float, rx: float, ry: float, slope: float = 0) -> None:
        _draw_ellipse(image, OUTLINE_COLOR, x, y, rx, ry, slope)
        _draw_ellipse(image, color, x, y, rx - 1.3, ry - 1.3, slope)

    draw_outlined(wing, 4, 10, 4, 3.5, 0.5)  # the tail
    draw_outlined(body, 16, 12, 13.6, 12.2)
    _draw_ellipse(image, belly, 17, 18, 8.5, 4.5)
    draw_outlined(WHITE, 22, 8.5, 5, 5)
    _draw_ellipse(image, OUTLINE_COLOR, 23.5, 8.5, 1.7, 2.2)
    draw_outlined(LOWER_BEAK, 27.5, 16.5, 5, 2.8)
    draw_outlined(BEAK, 28.5, 14, 5.5, 3, 0.12)
    tilt = 1 - pose
    draw_outlined(wing, 10, 12.5 - 2.5 * tilt, 6.8, 4, 0.5 * tilt)
    return image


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
    bird_sprite = FIRST_BIRD_SPRITE + POSE_COUNT * bird + pose
    return background, append_sprite(out, count, bird_sprite, BIRD_X, s["y"], HEIGHT)
