"""Pixelcopter's dynamics. Positions accumulate in float64, so every expression keeps PLE's order of operations."""

import math

import numpy as np

from flappy_gym.games.pixelcopter.geometry import (
    DEFAULT_FPS,
    DEFAULT_GEOMETRY,
    DEFAULT_SIDE,
    Geometry,
    compute_geometry,
)
from flappy_gym.games.spec import make_record_dtype
from flappy_gym.kernels.jit import Record, inline
from flappy_gym.kernels.random import uniform

DRAG = 0.99

BLOCK_X_STREAM, BLOCK_Y_STREAM, FREQUENCY_STREAM, PHASE_STREAM = range(4)

REFILL_SLAB_COUNT = 13  # the next section of the cave is appended when this many slabs remain
MAX_SLAB_COUNT = REFILL_SLAB_COUNT + 49  # width 49 has the longest sections
VISIBLE_SLAB_COUNT = 15  # at every supported width and fps, this prefix of the slab queue holds all visible slabs

RECORD = make_record_dtype(
    [
        ("blocks", np.int8),
        ("slabs", np.int8),
        ("width", np.int16),
        ("height", np.int16),
        ("fps", np.int16),
        ("y", np.float64),
        ("m", np.float64),  # the vertical velocity
        ("blocks_made", np.int32),
        ("slabs_passed", np.int32),
        # Slabs and blocks are queues, oldest first. `slabs` and `blocks` are their lengths.
        ("slab_x", np.float64, MAX_SLAB_COUNT),
        ("block_x", np.float64, 2),
        ("block_y", np.int32, 2),
        ("slab_y", np.int16, VISIBLE_SLAB_COUNT),  # computed as a slab enters this prefix, for a faster reset
    ]
)


@inline
def has_default_geometry(s: Record) -> bool:
    return (s["width"] == DEFAULT_SIDE) & (s["height"] == DEFAULT_SIDE) & (s["fps"] == DEFAULT_FPS)


@inline
def get_geometry(s: Record) -> Geometry:
    """Return the geometry for the record's options. The default one is a compile-time constant, for speed."""
    if has_default_geometry(s):
        return DEFAULT_GEOMETRY
    return compute_geometry(np.int64(s["width"]), np.int64(s["height"]), np.int64(s["fps"]))


@inline
def reset(s: Record) -> None:
    geometry, course = get_geometry(s), s["course"]
    s["y"] = geometry.height / 2
    s["m"] = s["blocks"] = s["slabs"] = s["blocks_made"] = s["slabs_passed"] = 0
    _append_block(s, geometry)
    _append_section(s, geometry, 0)
    for slab in range(VISIBLE_SLAB_COUNT):
        s["slab_y"][slab] = _compute_slab_y(geometry, course, 0, slab)


@inline
def tick(s: Record, action: int) -> int:
    # The first branch is compiled with every length as a constant.
    return _tick(s, action, DEFAULT_GEOMETRY) if has_default_geometry(s) else _tick(s, action, get_geometry(s))


@inline
def _tick(s: Record, action: int, geometry: Geometry) -> int:
    block_x, slab_x = s["block_x"], s["slab_x"]
    s["m"] = (s["m"] + (geometry.climb_acceleration if action else geometry.fall_acceleration)) * DRAG
    s["y"] += s["m"]
    # Unused slots move too: a loop of constant length is vectorized and has no branch to mispredict.
    for i in range(2):
        block_x[i] -= geometry.scroll_speed
    for i in range(MAX_SLAB_COUNT):
        slab_x[i] -= geometry.scroll_speed
    terminated = _is_out_of_bounds(s, geometry) | _hits_block(s, geometry)
    for i in range(geometry.contact_slab_count):
        terminated |= _hits_wall(s, geometry, i)
    s["dead"] = terminated

    positive_count = 0
    if s["blocks"] == 1 and block_x[0] <= geometry.copter_x:
        positive_count = 1
        s["score"] += 1
        _append_block(s, geometry)
    if block_x[0] <= -geometry.obstacle_width:
        block_x[0], s["block_y"][0], s["blocks"] = block_x[1], s["block_y"][1], 1
    position = 0
    while position < geometry.leaving_slab_count:
        if slab_x[position] <= -geometry.obstacle_width:
            positive_count += 1
            _remove_slab(s, geometry, position)
        else:
            position += 1
    return positive_count


@inline
def observe(s: Record, out: np.ndarray) -> None:
    geometry, y, block = get_geometry(s), s["y"], s["blocks"] - 1
    slab_y = s["slab_y"][find_current_slab(s, geometry)]
    out[0] = y
    out[1] = s["m"]
    out[2] = y - (slab_y - geometry.cave_radius)
    out[3] = slab_y + geometry.cave_radius - y
    out[4] = s["block_x"][block] - geometry.copter_x
    out[5] = s["block_y"][block]
    out[6] = s["block_y"][block] + geometry.block_height


@inline
def count_collisions(s: Record) -> int:
    """Count the collisions at the current position. PLE subtracts one life for each."""
    geometry = get_geometry(s)
    count = int(_is_out_of_bounds(s, geometry)) + int(_hits_block(s, geometry))
    for i in range(geometry.contact_slab_count):
        count += int(_hits_wall(s, geometry, i) & _overlaps_slab(s, geometry, i))
    return count


@inline
def find_current_slab(s: Record, geometry: Geometry) -> int:
    """Return the queue position of the oldest slab whose rectangle overlaps the copter's.

    If the copter is so far off the screen that none does, PLE raises IndexError. This returns the oldest slab
    that shares a column with the copter instead.
    """
    oldest = 0
    for i in range(geometry.contact_slab_count - 1, -1, -1):
        oldest = i if _shares_column(geometry, s["slab_x"][i]) else oldest
    if (s["y"] < 0) | (s["y"] > geometry.height):  # every slab's rectangle spans the rows of the screen
        for i in range(oldest, geometry.contact_slab_count):
            if _overlaps_slab(s, geometry, i):
                return i
    return oldest


def validate_records(records: np.ndarray) -> np.ndarray:
    """Check the queue lengths, which index arrays, and the positions, which the renderer converts to integers."""
    limit = 10 * np.maximum(records["width"], records["height"])[:, None]
    positions = (records["y"], records["m"], records["block_x"][:, 0], records["slab_x"][:, :REFILL_SLAB_COUNT])
    is_valid = (abs(np.column_stack(positions)) <= limit).all(1)
    for name, max_length in (("blocks", 2), ("slabs", MAX_SLAB_COUNT)):
        is_valid &= (records[name] >= 0) & (records[name] <= max_length)
    return is_valid & np.isfinite(np.hstack((records["block_x"], records["slab_x"]))).all(1)


@inline
def _is_out_of_bounds(s: Record, geometry: Geometry) -> bool:
    return (s["y"] < geometry.min_y) | (s["y"] > geometry.max_y)


@inline
def _hits_block(s: Record, geometry: Geometry) -> bool:
    """Only the oldest block can be near enough."""
    shares_row = _shares_row(geometry, s["y"], s["block_y"][0], geometry.block_height)
    return _shares_column(geometry, s["block_x"][0]) & shares_row


@inline
def _hits_wall(s: Record, geometry: Geometry, position: int) -> bool:
    y, slab_y, radius = s["y"], s["slab_y"][position], geometry.cave_radius
    outside_cave = (y - geometry.copter_clearance <= slab_y - radius) | (y >= slab_y + radius)
    return _shares_column(geometry, s["slab_x"][position]) & outside_cave


@inline
def _overlaps_slab(s: Record, geometry: Geometry, position: int) -> bool:
    shares_row = _shares_row(geometry, s["y"], s["slab_y"][position], geometry.slab_height)
    return _shares_column(geometry, s["slab_x"][position]) & shares_row


@inline
def _shares_column(geometry: Geometry, obstacle_x: float) -> bool:
    return (obstacle_x >= geometry.min_contact_x) & (obstacle_x < geometry.max_contact_x)


@inline
def _shares_row(geometry: Geometry, copter_y: float, obstacle_y: int, obstacle_height: int) -> bool:
    """Compare two pygame rectangles, which truncate their centers and half sizes to integers."""
    offset = int(copter_y) - geometry.copter_height // 2 - (obstacle_y - obstacle_height // 2)
    return (offset > -geometry.copter_height) & (offset < obstacle_height)


@inline
def _append_block(s: Record, geometry: Geometry) -> None:
    position, course, block = s["blocks"], s["course"], s["blocks_made"]
    x_offset = int(uniform(course, BLOCK_X_STREAM, block) * geometry.block_x_range)
    y_offset = int(uniform(course, BLOCK_Y_STREAM, block) * geometry.block_y_range)
    s["block_x"][position], s["block_y"][position] = geometry.width + x_offset, geometry.min_block_y + y_offset
    s["blocks"] += 1
    s["blocks_made"] += 1


@inline
def _compute_initial_x(geometry: Geometry, section: int, index: int) -> int:
    """Return the x at which slab `index` of `section` is appended."""
    return (geometry.width if section else 0) + geometry.obstacle_width // 2 + geometry.obstacle_width * index


@inline
def _compute_slab_y(geometry: Geometry, course: int, section: int, index: int) -> int:
    frequency = 4.5 / geometry.width + (-0.01 + 0.02 * uniform(course, FREQUENCY_STREAM, section))
    phase = 0.5 * uniform(course, PHASE_STREAM, section * geometry.section_slab_count + index)
    angle = frequency * _compute_initial_x(geometry, section, index) + phase
    return int(geometry.height / 2 + geometry.cave_amplitude * math.sin(angle))


@inline
def _append_section(s: Record, geometry: Geometry, section: int) -> None:
    start = int(s["slabs"])
    for index in range(geometry.section_slab_count):
        s["slab_x"][start + index] = _compute_initial_x(geometry, section, index)
    s["slabs"] += geometry.section_slab_count


@inline
def _remove_slab(s: Record, geometry: Geometry, position: int) -> None:
    slab_x, slab_y, last = s["slab_x"], s["slab_y"], VISIBLE_SLAB_COUNT - 1
    for i in range(position, 0, -1):
        slab_x[i], slab_y[i] = slab_x[i - 1], slab_y[i - 1]
    for i in range(MAX_SLAB_COUNT - 1):
        slab_x[i] = slab_x[i + 1]
    for i in range(last):
        slab_y[i] = slab_y[i + 1]
    s["slabs"] -= 1
    s["slabs_passed"] += 1
    section, index = divmod(s["slabs_passed"] + last, geometry.section_slab_count)
    slab_y[last] = _compute_slab_y(geometry, s["course"], section, index)
    if s["slabs"] <= REFILL_SLAB_COUNT:
        _append_section(s, geometry, section)


@inline
def heuristic_action(s: Record) -> int:
    # The planner calls this at every node. The first branch has its square roots folded at compile time.
    return _choose_action(s, DEFAULT_GEOMETRY) if has_default_geometry(s) else _choose_action(s, get_geometry(s))


@inline
def _choose_action(s: Record, geometry: Geometry) -> int:
    """Steer for the middle of the cave, and pass a close block on the side that has more room."""
    unit = geometry.height / DEFAULT_SIDE  # the constants are for the default geometry
    # The ticks that the copter needs to cross the cave, relative to the default geometry.
    time_scale = math.sqrt(unit * DEFAULT_GEOMETRY.scroll_speed / geometry.scroll_speed)
    center = float(s["slab_y"][find_current_slab(s, geometry) + 1])
    block = 0 if s["block_x"][0] >= geometry.min_contact_x else 1
    target, block_y = center + unit, s["block_y"][block]
    if s["block_x"][block] < geometry.copter_x + 28 * geometry.width / DEFAULT_SIDE:
        is_block_low = block_y > geometry.height // 2
        target = min(target, block_y - 7.5 * unit) if is_block_low else max(target, block_y + 8.5 * unit)
    target = min(max(target, center - 7 * unit), center + 9 * unit)
    return int(s["y"] + 7 * time_scale * s["m"] > target + 2 * unit / math.sqrt(time_scale))


@inline
def hash_state(s: Record) -> int:
    """Quantize y and the velocity. Cells grow with the screen, and with the planner's horizon above 30 fps."""
    y, velocity = s["y"], s["m"]
    if not has_default_geometry(s):
        geometry = get_geometry(s)
        y_scale = DEFAULT_SIDE / geometry.height
        y *= y_scale * min(1, DEFAULT_FPS / s["fps"])
        velocity *= math.sqrt(y_scale * DEFAULT_GEOMETRY.scroll_speed / geometry.scroll_speed)
    # At a given tick and y, velocities differ by a whole number of climbs, so they need little precision.
    return int(y * 32) * 128 + int(velocity * 8 + 64)
