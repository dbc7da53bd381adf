"""Pixelcopter's sprites and draw list. The frames equal PLE's, bit for bit."""

import numpy as np

from flappy_gym.games.pixelcopter.dynamics import VISIBLE_SLAB_COUNT, get_geometry
from flappy_gym.games.pixelcopter.geometry import Geometry
from flappy_gym.games.rules import append_sprite
from flappy_gym.games.spec import SpriteSheet
from flappy_gym.kernels.jit import Record, inline

WHITE, GREEN = (255, 255, 255), (120, 240, 80)

# Sprite indices. Then come a ceiling and a floor for each longer run of adjacent slabs at one height.
COPTER, BLOCK, CEILING, FLOOR = range(4)
MAX_RUN_LENGTH = 4


def draw_sprites(geometry: Geometry) -> SpriteSheet:
    ceiling_height = geometry.height // 2
    floor_height = min(ceiling_height, geometry.slab_height - geometry.floor_offset)
    rectangles = [
        (geometry.copter_height, geometry.copter_width, WHITE),
        (geometry.block_height, geometry.obstacle_width, GREEN),
    ]
    for run_length in range(1, MAX_RUN_LENGTH + 1):
        rectangles += [
            (height, run_length * geometry.obstacle_width, GREEN) for height in (ceiling_height, floor_height)
        ]
    return SpriteSheet(
        backgrounds=[np.zeros((geometry.height, geometry.width, 3), np.uint8)],
        sprites=[np.full((height, width, 4), (*rgb, 255), np.uint8) for height, width, rgb in rectangles],
    )


@inline
def build_draw_list(s: Record, theme: int, out: np.ndarray) -> tuple[int, int]:
    geometry = get_geometry(s)
    width, bottom = geometry.obstacle_width, geometry.height
    left, top = geometry.copter_x - geometry.copter_width // 2, int(s["y"]) - geometry.copter_height // 2
    count = append_sprite(out, 0, COPTER, left, top, bottom)
    for i in range(s["blocks"]):
        left, top = int(s["block_x"][i]) - width // 2, s["block_y"][i] - geometry.block_height // 2
        count = append_sprite(out, count, BLOCK, left, top, bottom)
    # Drawing costs per row rather than per pixel, so adjacent slabs at one height become one sprite.
    run_left = run_top = run_length = 0
    for i in range(min(s["slabs"], VISIBLE_SLAB_COUNT)):
        left, top = int(s["slab_x"][i]) - width // 2, s["slab_y"][i] - geometry.slab_height // 2
        if left >= geometry.width:
            continue
        extends_run = int(
            (top == run_top) & (left == run_left + run_length * width) & (run_length < MAX_RUN_LENGTH)
        )
        run_top, run_length = top, extends_run * run_length + 1
        run_left, sprite_offset = left - (run_length - 1) * width, 2 * (run_length - 1)
        count = append_sprite(out, count - 2 * extends_run, CEILING + sprite_offset, run_left, top, bottom)
        count = append_sprite(out, count, FLOOR + sprite_offset, run_left, top + geometry.floor_offset, bottom)
    return 0, count
