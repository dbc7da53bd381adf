"""Draws resized frames without drawing them at full size.

An output pixel that no sprite touches equals the resized background. One that a single sprite touches depends only
on the background, the sprite and its position, so the sprite's resized patch is computed once and cached. Only
the pixels that several sprites touch are drawn and resized for each frame. The result equals `resize` exactly.
"""

import functools
import math

import numpy as np

from flappy_gym.games.rules import MAX_SPRITES, build_draw_list
from flappy_gym.games.spec import MAX_SCREEN_SIDE, GameProperties
from flappy_gym.kernels import simd
from flappy_gym.kernels.jit import inline
from flappy_gym.kernels.random import SPLITMIX64_INCREMENT
from flappy_gym.rendering.atlas import Grid, Sprites, build_atlas, load_sprite_sheet
from flappy_gym.rendering.rasterizer import draw_sprites, find_grid_line, is_valid_draw_list
from flappy_gym.rendering.resampling import Filter, Rectangle, compute_taps, resize_rectangle
from flappy_gym.rendering.view import View

# The cache is cleared when either is full. Pages are committed as they are used, and the table's size quadruples
# when it first fills. FlappyBird at 84 by 84 needs about 45,000 patches and 16 MB, and four times that if "varied".
CACHE_BYTES = 128 * 2**20
TABLE_BITS = 20
MIN_INPUT_PIXELS = 4096  # drawing and resizing a smaller frame costs less than the lookups
MAX_OUTPUT_PIXELS = 2**17

# The hash table of (key, offset) pairs, the patches, and the counts of used bytes, used slots and slots.
type Cache = tuple[np.ndarray, np.ndarray, np.ndarray]
# The last four are a background, a draw list, and buffers for a frame at full size and for one row in float32.
type Scene = tuple[Grid, Sprites, Filter, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def is_patch_cache_faster(view: View) -> bool:
    pixel_count = len(view.rows) * len(view.columns)
    output_count = math.prod(view.size) if view.size else math.inf
    return pixel_count >= MIN_INPUT_PIXELS and output_count <= min(pixel_count, MAX_OUTPUT_PIXELS)


@functools.lru_cache(maxsize=4)
def get_workspace_pool(properties: GameProperties, view: View) -> list[tuple]:
    """Return the idle results of `create_workspace`. All envs share them. A call removes one while it runs."""
    return []


def create_workspace(properties: GameProperties, view: View) -> tuple:
    """Allocate the images, the cache and the buffers of `draw_resized_frames`."""
    assert view.size
    atlas, backgrounds = build_atlas(properties, view), np.stack(load_sprite_sheet(properties).backgrounds)
    rows, columns = map(compute_taps, (len(view.rows), len(view.columns)), view.size, strict=True)
    images = atlas.grid, atlas.sprites, atlas.backgrounds, view(backgrounds).reshape(len(backgrounds), -1)
    table = np.zeros((1 << TABLE_BITS, 2), np.int64)
    cache = table, np.empty(CACHE_BYTES, np.uint8), np.array([0, 0, len(table) // 4])
    frame, line = np.empty_like(atlas.backgrounds[0]), np.empty(len(view.columns) * 3, np.float32)
    return images, (rows, columns, atlas.grid[6], 0.5), cache, frame, line, np.empty((MAX_SPRITES, 4), np.int64)


@inline
def _find_output_rectangle(
    grid: Grid, layout: np.ndarray, draw_list: np.ndarray, k: int, height: int, width: int
) -> Rectangle:
    """Return the output pixels that sprite `k` touches. It is all zeros if there are none."""
    first_row, row_step, row_count, first_column, column_step, column_count, depth = grid
    sprite = np.uint64(draw_list[k, 0])
    left = find_grid_line(draw_list[k, 1], first_column, column_step)[0]
    sprite_width = layout[sprite, 2] if depth == 1 else layout[sprite, 2] // 3
    left, right = max(left, 0), min(left + sprite_width, column_count)
    if left >= right:
        return 0, 0, 0, 0
    top = find_grid_line(draw_list[k, 2], first_row, row_step)[0]
    clip = find_grid_line(draw_list[k, 3], first_row, row_step)[0]
    top, bottom = max(top, 0), min(top + layout[sprite, 1], row_count, clip)
    if top >= bottom:
        return 0, 0, 0, 0
    top, bottom = top * height // row_count, (bottom * height + row_count - 1) // row_count
    return top, bottom, left * width // column_count, (right * width + column_count - 1) // column_count


@inline
def _find_patch(cache: Cache, background: int, draw_list: np.ndarray, k: int, size: int) -> tuple[int, bool]:
    """Return the offset of visible sprite `k`'s patch, and whether it was just allocated."""
    table, patches, usage = cache
    # The limits on the images bound each part: 8 bits, 12 bits, and three times 14 bits. The key is never 0.
    key = background << 12 | draw_list[k, 0]
    for position in (draw_list[k, 1], draw_list[k, 2], min(draw_list[k, 3], MAX_SCREEN_SIDE)):
        key = key << 14 | position + 2 * MAX_SCREEN_SIDE
    if usage[0] + size > len(patches) or 2 * usage[1] >= usage[2]:
        usage[0], usage[1], usage[2] = 0, 0, len(table)
        for slot in range(len(table)):
            table[slot, 0] = 0
    slot = int(np.int64(np.uint64(key) * SPLITMIX64_INCREMENT >> np.uint64(32))) & usage[2] - 1
    while table[slot, 0] != key:
        if table[slot, 0] == 0:
            table[slot, 0], table[slot, 1] = key, usage[0]
            usage[0] += size
            usage[1] += 1
            return table[slot, 1], True
        slot = slot + 1 & usage[2] - 1
    return table[slot, 1], False


@inline
def _draw_rectangle(scene: Scene, start: int, stop: int, rectangle: Rectangle, target: simd.Image) -> None:
    """Compute `rectangle` of the output from the background and `draw_list[start:stop]`."""
    grid, sprites, area_filter, background, draw_list, frame, line = scene
    first_row, row_step, _, first_column, column_step, column_count, depth = grid
    row_spans, column_spans = area_filter[0][0], area_filter[1][0]
    top, left = row_spans[rectangle[0], 0], column_spans[rectangle[2], 0]
    height, width = row_spans[rectangle[1] - 1, 1] - top, column_spans[rectangle[3] - 1, 1] - left
    stride, source = width * depth, (background, (top * column_count + left) * depth, column_count * depth)
    simd.copy_rows((frame, 0, stride), source, height, stride)
    first_row, first_column = first_row + top * row_step, first_column + left * column_step
    subgrid = first_row, row_step, height, first_column, column_step, width, depth
    draw_sprites(subgrid, sprites, draw_list, start, stop, frame, 0)
    resize_rectangle((frame, -top * stride - left * depth, stride), area_filter, rectangle, line, target)


def draw_resized_frames(
    records: np.ndarray, indices: np.ndarray, theme: int, workspace: tuple, draw_list: np.ndarray, out: np.ndarray
) -> bool:
    """Draw a resized frame for each index. Return False at an invalid draw list."""
    (grid, sprites, backgrounds, resized_backgrounds), area_filter, cache, frame, line, rectangles = workspace
    height, width, depth, patches = len(area_filter[0][0]), len(area_filter[1][0]), grid[6], cache[1]
    stride = width * depth
    for i in range(len(indices)):
        background, count = build_draw_list(records[indices[i]], theme, draw_list)
        if not is_valid_draw_list(background, len(backgrounds), draw_list, count, len(sprites[2])):
            return False
        scene = grid, sprites, area_filter, backgrounds[background], draw_list, frame, line
        offset, visible_count = i * height * stride, 0
        simd.copy_frame(out, offset, resized_backgrounds[background], 0, height * stride)
        for index in range(count):
            rectangle = _find_output_rectangle(grid, sprites[2], draw_list, index, height, width)
            top, bottom, left, right = rectangle
            if top == bottom:
                continue
            k, visible_count = visible_count, visible_count + 1
            for column in range(4):
                draw_list[k, column], rectangles[k, column] = draw_list[index, column], rectangle[column]
            size = (right - left) * depth
            patch, is_new = _find_patch(cache, background, draw_list, k, (bottom - top) * size)
            if is_new:
                _draw_rectangle(scene, k, k + 1, rectangle, (patches, patch - top * size - left * depth, size))
            target = out, offset + top * stride + left * depth, stride
            simd.copy_rows(target, (patches, patch, size), bottom - top, size)
        for k in range(visible_count):
            for other in range(k):
                first, second = rectangles[k], rectangles[other]
                top, bottom = max(first[0], second[0]), min(first[1], second[1])
                left, right = max(first[2], second[2]), min(first[3], second[3])
                if (top < bottom) & (left < right):
                    _draw_rectangle(scene, 0, visible_count, (top, bottom, left, right), (out, offset, stride))
    return True
