"""Pixelcopter's lengths and speeds, which PLE derives from the screen size and the tick rate."""

import math
from typing import NamedTuple

from numba.extending import register_jitable

DEFAULT_SIDE, DEFAULT_FPS = 48, 30


class Geometry(NamedTuple):
    """Lengths in pixels, speeds in pixels per tick. y grows downward, and positions are centers."""

    width: int
    height: int
    scroll_speed: float
    climb_acceleration: float
    fall_acceleration: float
    copter_x: int
    copter_width: int
    copter_height: int
    copter_clearance: float  # the untruncated height, which the test against the cave's ceiling uses
    min_y: float
    max_y: float
    obstacle_width: int
    min_contact_x: float  # an obstacle shares a column with the copter if min_contact_x <= x < max_contact_x
    max_contact_x: float
    block_height: int
    block_x_range: int  # a block starts at width <= x < width + block_x_range
    min_block_y: int
    block_y_range: int
    slab_height: int  # of the rectangle that holds a slab's ceiling and floor
    floor_offset: int  # from the top of that rectangle to the top of the floor as drawn
    cave_radius: float  # from a slab's center to its ceiling and its floor
    cave_amplitude: float
    section_slab_count: int
    # The prefixes of the slab queue that hold all slabs that leave the screen, or share a column with the copter.
    leaving_slab_count: int
    contact_slab_count: int


@register_jitable(forceinline=True, error_model="numpy", _nrt=False)
def compute_geometry(width: int, height: int, fps: int) -> Geometry:
    """Derive the geometry, in Python or in a kernel. Each expression rounds and truncates as PLE's does."""
    speed, milliseconds = 0.0004 * width, 1000.0 / fps
    copter_x, copter_width, obstacle_width = int(width * 0.35), int(width * 0.05), int(width * 0.1)
    contact_x = copter_x - copter_width // 2 + obstacle_width // 2
    # From a width of 50, a section can overlap two slabs of the previous one, so the queue is not sorted by x.
    leaving_slab_count, contact_slab_count = (1, 7) if width < 50 else (3, 9)
    return Geometry(
        width=width,
        height=height,
        scroll_speed=speed * milliseconds,
        climb_acceleration=speed * -0.875 * milliseconds,
        fall_acceleration=speed * 0.09 * milliseconds,
        copter_x=copter_x,
        copter_width=copter_width,
        copter_height=int(height * 0.05),
        copter_clearance=height * 0.05,
        min_y=height * 0.125,
        max_y=height * 0.875,
        obstacle_width=obstacle_width,
        min_contact_x=float(contact_x - obstacle_width + 1),
        max_contact_x=float(contact_x + copter_width),
        block_height=int(height * 0.2),
        block_x_range=width // 2,
        min_block_y=height // 4,
        block_y_range=3 * height // 4 - height // 4,
        slab_height=3 * height // 2,
        floor_offset=int(height * 1.05),
        cave_radius=height * 0.25,
        cave_amplitude=height * 0.125,
        section_slab_count=math.ceil(4 * width / obstacle_width),
        leaving_slab_count=leaving_slab_count,
        contact_slab_count=contact_slab_count,
    )


DEFAULT_GEOMETRY = compute_geometry(DEFAULT_SIDE, DEFAULT_SIDE, DEFAULT_FPS)
