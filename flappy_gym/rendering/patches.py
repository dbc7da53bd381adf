"""Draws resized frames without drawing them at full size.

An output pixel that no sprite touches equals the resized background. One that a single sprite touches depends only
on the background, the sprite and its position, so the sprite's resized patch is computed once and cached. Only
the pixels that several sprites touch are drawn and resized for each frame. The result equals `resize` exactly.
"""

import functools

import numpy as np

from flappy_gym.games.rules import MAX_SPRITES, build_draw_list
from flappy_gym.games.spec import MAX_SCREEN_SIDE, GameProperties
from flappy_gym.kernels import simd
from flappy_gym.kernels.jit import inline
from flappy_gym.kernels.random import SPLITMIX64_INCREMENT
from flappy_gym.rendering.atlas import Grid, build_atlas, load_sprite_sheet
from flappy_gym.rendering.rasterizer import (
    Sprites,
    clamp_coordinate,
    draw_sprites,
    find_grid_line,
    is_valid_draw_list,
)
from flappy_gym.rendering.resampling import Rectangle, Taps, compute_taps, resize_rectangle
from flappy_gym.rendering.view import View

# The cache is cleared when either is full. Pages are committed as they are used. FlappyBird at 84 by 84 needs
# about 60,000 patches and 26 MB.
CACHE_BYTES = 32 * 2**20
TABLE_BITS = 18
MIN_INPUT_PIXELS = 4096  # drawing and resizing a smaller frame costs less than the lookups
MAX_OUTPUT_PIXELS = 2**17

# The hash table of (key, offset) pairs, the patches, and the counts of used bytes and used slots.
type Cache = tuple[np.ndarray, np.ndarray, np.ndarray]
# A frame at full size, one row in float32, and each sprite's output rectangle.
type Scratch = tuple[np.ndarray, np.ndarray, np.ndarray]


def is_patch_cache_faster(view: View) -> bool:
    input_pixels = len(view.rows) * len(view.columns)
    return bool(
        view.size
        and input_pixels >= MIN_INPUT_PIXELS
        and view.size[0] * view.size[1] <= min(input_pixels, MAX_OUTPUT_PIXELS)
    )


@functools.lru_cache(maxsize=4)
def get_argument_pool(properties: GameProperties, view: View) -> list[tuple[object, ...]]:
    """Return the idle results of `create_arguments`. All envs share them. A call removes one while it runs."""
    return []


def create_arguments(properties: GameProperties, view: View) -> tuple[object, ...]:
    """Allocate the arguments of `draw_resized_frames` from `grid` to `scratch`."""
    assert view.size
    atlas, sheet = build_atlas(properties, view), load_sprite_sheet(properties)
    return (
        atlas.grid,
        atlas.backgrounds,
        view(np.stack(sheet.backgrounds)).reshape(len(sheet.backgrounds), -1),
        (atlas.pixels, atlas.mask, atlas.layout),
        compute_taps(len(view.rows), view.size[0]),
        compute_taps(len(view.columns), view.size[1]),
        (np.zeros((1 << TABLE_BITS, 2), np.int64), np.empty(CACHE_BYTES, np.uint8), np.zeros(2, np.int64)),
        (
            np.empty_like(atlas.backgrounds[0]),
            np.empty(len(view.columns) * 3, np.float32),
            np.empty((MAX_SPRITES, 4), np.int64),
        ),
    )


@inline
def _find_output_rectangle(
    grid: Grid, layout: np.ndarray, draw_list: np.ndarray, k: int, height: int, width: int
) -> Rectangle:
    """Return the output pixels that sprite `k` touches. It is all zeros if there are none."""
    first_row, row_step, row_count, first_column, column_step, column_count, depth = grid
    sprite = np.uint64(draw_list[k, 0])
    left = find_grid_line(clamp_coordinate(draw_list[k, 1]), first_column, column_step)[0]
    left, right = (
        max(left, 0),
        min(left + (layout[sprite, 2] if depth == 1 else layout[sprite, 2] // 3), column_count),
    )
    if left >= right:
        return 0, 0, 0, 0
    top = find_grid_line(clamp_coordinate(draw_list[k, 2]), first_row, row_step)[0]
    clip = find_grid_line(clamp_coordinate(draw_list[k, 3]), first_row, row_step)[0]
    top, bottom = max(top, 0), min(top + layout[sprite, 1], row_count, clip)
    if top >= bottom:
        return 0, 0, 0, 0
    return (
        top * height // row_count,
        (bottom * height + row_count - 1) // row_count,
        left * width // column_count,
        (right * width + column_count - 1) // column_count,
    )


@inline
def _find_patch(cache: Cache, background: int, draw_list: np.ndarray, k: int, size: int) -> tuple[int, bool]:
    """Return the offset of visible sprite `k`'s patch, and whether it was just allocated."""
    table, patches, usage = cache
    # The limits on the images bound each part: 8 bits, 12 bits, and three times 14 bits. The key is never 0.
    key = background << 12 | draw_list[k, 0]
    for position in (draw_list[k, 1], draw_list[k, 2], min(draw_list[k, 3], MAX_SCREEN_SIDE)):
        key = key << 14 | position + 2 * MAX_SCREEN_SIDE
    if usage[0] + size > len(patches) or 2 * usage[1] >= len(table):
        usage[0] = usage[1] = 0
        for slot in range(len(table)):
            table[slot, 0] = 0
    slot = int(np.int64(np.uint64(key) * SPLITMIX64_INCREMENT >> np.uint64(32))) & len(table) - 1
    while table[slot, 0] != key:
        if table[slot, 0] == 0:
            table[slot, 0], table[slot, 1] = key, usage[0]
            usage[0] += size
            usage[1] += 1
            return table[slot, 1], True
        slot = slot + 1 & len(table) - 1
    return table[slot, 1], False


@inline
def _copy_rows(
    target: np.ndarray,
    offset: int,
    stride: int,
    source: np.ndarray,
    start: int,
    source_stride: int,
    row_count: int,
    size: int,
) -> None:
    # Short rows are copied as two overlapping runs of constant size, which avoids a call to memcpy.
    if 16 <= size <= 32:
        for row in range(row_count):
            for x in (0, size - 16):
                simd.copy(target, offset + row * stride + x, source, start + row * source_stride + x, 16)
    elif 2 <= size <= 4:
        for row in range(row_count):
            for x in (0, size - 2):
                simd.copy(target, offset + row * stride + x, source, start + row * source_stride + x, 2)
    else:
        for row in range(row_count):
            simd.copy(target, offset + row * stride, source, start + row * source_stride, size)


@inline
def _draw_rectangle(
    scene: tuple[Grid, np.ndarray, Sprites, np.ndarray, Taps, Taps, Scratch],
    start: int,
    stop: int,
    rectangle: Rectangle,
    out: np.ndarray,
    out_layout: tuple[int, int],
) -> None:
    """Compute `rectangle` of the output from the background and `draw_list[start:stop]`."""
    grid, background, sprites, draw_list, rows, columns, (frame, line, _) = scene
    first_row, row_step, _, first_column, column_step, column_count, depth = grid
    top, left = rows[0][rectangle[0], 0], columns[0][rectangle[2], 0]
    height, width = rows[0][rectangle[1] - 1, 1] - top, columns[0][rectangle[3] - 1, 1] - left
    stride = width * depth
    _copy_rows(
        frame, 0, stride, background, (top * column_count + left) * depth, column_count * depth, height, stride
    )
    part = (
        first_row + top * row_step,
        row_step,
        height,
        first_column + left * column_step,
        column_step,
        width,
        depth,
    )
    draw_sprites(part, sprites, draw_list, start, stop, frame, 0)
    resize_rectangle(
        frame, (-top * stride - left * depth, stride), rows, columns, depth, 0.5, rectangle, line, out, out_layout
    )


def draw_resized_frames(
    records: np.ndarray,
    indices: np.ndarray,
    theme: int,
    grid: Grid,
    backgrounds: np.ndarray,
    resized_backgrounds: np.ndarray,
    sprites: Sprites,
    rows: Taps,
    columns: Taps,
    cache: Cache,
    scratch: Scratch,
    draw_list: np.ndarray,
    out: np.ndarray,
) -> bool:
    """The kernel that draws a resized frame for each index. It returns False at an invalid draw list."""
    height, width, depth, patches, rectangles = len(rows[0]), len(columns[0]), grid[6], cache[1], scratch[2]
    stride = width * depth
    for i in range(len(indices)):
        background, count = build_draw_list(records[indices[i]], theme, draw_list)
        if not is_valid_draw_list(background, len(backgrounds), draw_list, count, len(sprites[2])):
            return False
        scene, offset = (
            (grid, backgrounds[background], sprites, draw_list, rows, columns, scratch),
            i * height * stride,
        )
        simd.copy_frame(out, offset, resized_backgrounds[background], 0, height * stride)
        visible_count = 0
        for index in range(count):
            top, bottom, left, right = rectangle = _find_output_rectangle(
                grid, sprites[2], draw_list, index, height, width
            )
            if top == bottom:
                continue
            k, visible_count = visible_count, visible_count + 1
            for column in range(4):
                draw_list[k, column], rectangles[k, column] = draw_list[index, column], rectangle[column]
            size = (right - left) * depth
            patch, is_new = _find_patch(cache, background, draw_list, k, (bottom - top) * size)
            if is_new:
                _draw_rectangle(scene, k, k + 1, rectangle, patches, (patch - top * size - left * depth, size))
            _copy_rows(out, offset + top * stride + left * depth, stride, patches, patch, size, bottom - top, size)
        for k in range(visible_count):
            for other in range(k):
                top, bottom = (
                    max(rectangles[k, 0], rectangles[other, 0]),
                    min(rectangles[k, 1], rectangles[other, 1]),
                )
                left, right = (
                    max(rectangles[k, 2], rectangles[other, 2]),
                    min(rectangles[k, 3], rectangles[other, 3]),
                )
                if (top < bottom) & (left < right):
                    _draw_rectangle(scene, 0, visible_count, (top, bottom, left, right), out, (offset, stride))
    return True
