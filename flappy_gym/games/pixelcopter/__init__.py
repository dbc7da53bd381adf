"""Pixelcopter."""

import functools
import math

from flappy_gym.games.pixelcopter import dynamics, scene
from flappy_gym.games.pixelcopter.geometry import DEFAULT_FPS, DEFAULT_SIDE, compute_geometry
from flappy_gym.games.spec import THEMES, GameOption, GameProperties, GameSpec

MAX_SIDE = 800  # from a width of 870, a block can lie beyond the 999 pixels that PLE's state searches
MIN_SIDE, MIN_FPS, MAX_FPS = 48, 15, 150


def configure(width: int, height: int, fps: int) -> GameProperties:
    geometry = compute_geometry(width, height, fps)
    # Under acceleration a, the speed after a distance d is at most sqrt(2ad), and the terminal tick adds a.
    distance = geometry.max_y - geometry.min_y
    max_climb, max_fall = (
        math.sqrt(2 * acceleration * distance) + acceleration
        for acceleration in (-geometry.climb_acceleration, geometry.fall_acceleration)
    )
    min_y, max_y = geometry.min_y - max_climb, geometry.max_y + max_fall
    min_slab_y, max_slab_y = (int(geometry.height / 2 + sign * geometry.cave_amplitude) for sign in (-1, 1))
    min_block_y, max_block_y = geometry.min_block_y, geometry.min_block_y + geometry.block_y_range - 1
    radius = geometry.cave_radius
    bounds = [
        (min_y, max_y),
        (-max_climb, max_fall),
        (min_y - max_slab_y + radius, max_y - min_slab_y + radius),
        (min_slab_y + radius - max_y, max_slab_y + radius - min_y),
        (0, geometry.width + geometry.block_x_range - 1 - geometry.copter_x),
        (min_block_y, max_block_y),
        (min_block_y + geometry.block_height, max_block_y + geometry.block_height),
    ]
    # The named pipelines keep 48 to 95 rows and columns. The copter is larger than these strides.
    strides = height // DEFAULT_SIDE, width // DEFAULT_SIDE
    subsample = f"Subsample{strides}, " if strides != (1, 1) else ""
    return GameProperties(
        state_low=[math.floor(bound) for bound, _ in bounds],
        state_high=[math.ceil(bound) for _, bound in bounds],
        ticks_per_second=fps,
        screen_shape=(height, width),
        load_sprites=functools.partial(scene.draw_sprites, geometry),
        pipelines={
            "dqn": f"{subsample}Grayscale(), Stack(4)",
            "difference": f"{subsample}Binarise(), Difference()",
        },
    )


GAME = GameSpec(
    name="Pixelcopter",
    record=dynamics.RECORD,
    reset=dynamics.reset,
    tick=dynamics.tick,
    observe=dynamics.observe,
    state_names=(
        "player_y",
        "player_vel",
        "player_dist_to_ceil",
        "player_dist_to_floor",
        "next_gate_dist_to_player",
        "next_gate_block_top",
        "next_gate_block_bottom",
    ),
    configure=configure,
    options={
        "width": GameOption(DEFAULT_SIDE, MIN_SIDE, MAX_SIDE),
        "height": GameOption(DEFAULT_SIDE, MIN_SIDE, MAX_SIDE),
        "fps": GameOption(DEFAULT_FPS, MIN_FPS, MAX_FPS),
    },
    build_draw_list=scene.build_draw_list,
    themes=THEMES,
    heuristic_action=dynamics.heuristic_action,
    hash_state=dynamics.hash_state,
    validate_records=dynamics.validate_records,
)
