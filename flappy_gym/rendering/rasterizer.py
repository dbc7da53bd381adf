"""Draws a draw list at only the rows and columns of a grid."""

from collections.abc import Callable

import numpy as np

from flappy_gym.games.rules import MAX_SPRITES, build_draw_list
from flappy_gym.kernels import simd
from flappy_gym.kernels.jit import inline
from flappy_gym.rendering.atlas import MARGIN, Grid, Sprites

_MAX_COORDINATE = 2**20  # a sprite beyond it is off screen, and could overflow the index arithmetic


@inline
def is_valid_draw_list(
    background: int, background_count: int, draw_list: np.ndarray, count: int, sprite_count: int
) -> bool:
    is_valid = (0 <= background < background_count) and (0 <= count <= MAX_SPRITES)
    for k in range(count if is_valid else 0):
        is_valid &= (draw_list[k, 0] >= 0) & (draw_list[k, 0] < sprite_count)
    return is_valid


@inline
def find_grid_line(position: int, first: int, step: int) -> tuple[int, int]:
    """Return the index of the first grid line at or after `position`, and its distance from `position`."""
    position = min(max(position, -_MAX_COORDINATE), _MAX_COORDINATE)
    if step == 1:
        return position - first, 0
    line = (position - first + step - 1) // step
    return line, first + line * step - position


def _make_blit(lanes: int) -> Callable[..., None]:
    blit_run = simd.make_masked_blit(lanes)

    @inline
    def blit(out: np.ndarray, pixels: np.ndarray, mask: np.ndarray, block: tuple[int, ...]) -> None:
        target, source, row_stride, source_stride, row_count, begin, end = block
        # Drawing is idempotent, so the last run of a row may overlap the one before it.
        last = max(end - lanes, 0)
        if begin < last:
            for row in range(row_count):
                for x in range(begin, last, lanes):
                    blit_run(out, target + row * row_stride + x, pixels, mask, source + row * source_stride + x)
        for row in range(row_count):
            blit_run(out, target + row * row_stride + last, pixels, mask, source + row * source_stride + last)

    return blit


_blit_1, _blit_4, _blit_16, _blit_64 = map(_make_blit, (1, 4, MARGIN, 64))


@inline
def draw_sprites(
    grid: Grid, sprites: Sprites, draw_list: np.ndarray, start: int, stop: int, out: np.ndarray, offset: int
) -> None:
    """Draw `draw_list[start:stop]` on the frame that begins at `out[offset]`."""
    first_row, row_step, row_count, first_column, column_step, column_count, depth = grid
    pixels, mask, layout = sprites
    row_stride = column_count * depth
    for k in range(start, stop):
        sprite = np.uint64(draw_list[k, 0])
        sprite_offset, height, width = layout[sprite, 0], layout[sprite, 1], layout[sprite, 2]
        left, column_phase = find_grid_line(draw_list[k, 1], first_column, column_step)
        left *= depth
        begin, end = max(left, 0), min(left + width, row_stride)
        if begin >= end:
            continue
        top, row_phase = find_grid_line(draw_list[k, 2], first_row, row_step)
        clip = find_grid_line(draw_list[k, 3], first_row, row_step)[0]
        start_row, stop_row = max(top, 0), min(top + height, row_count, clip)
        stride = width + MARGIN
        phase = row_phase * column_step + column_phase
        source = sprite_offset + (phase * height + start_row - top) * stride - left
        target, height = offset + start_row * row_stride, stop_row - start_row
        block = (target, source, row_stride, stride, height, begin, end)
        if end - begin >= 64 and layout[sprite, 3]:
            simd.copy_rows((out, target + begin, row_stride), (pixels, source + begin, stride), height, end - begin)
        elif end - begin >= 64:
            _blit_64(out, pixels, mask, block)
        elif end - begin > 4 and row_stride >= MARGIN:
            _blit_16(out, pixels, mask, block)
        elif row_stride >= 4:
            _blit_4(out, pixels, mask, block)
        else:
            _blit_1(out, pixels, mask, block)


def draw_frames(
    records: np.ndarray, indices: np.ndarray, theme: int, atlas: tuple, draw_list: np.ndarray, out: np.ndarray
) -> bool:
    """Draw a frame for each index from the fields of an `Atlas`. Return False at an invalid draw list."""
    grid, backgrounds, background_size, sprites, is_transposed = atlas
    for i in range(len(indices)):
        background, count = build_draw_list(records[indices[i]], theme, draw_list)
        if not is_valid_draw_list(background, len(backgrounds), draw_list, count, len(sprites[2])):
            return False
        for k in range(count if is_transposed else 0):
            draw_list[k, 1], draw_list[k, 2], draw_list[k, 3] = draw_list[k, 2], draw_list[k, 1], _MAX_COORDINATE
        offset = i * backgrounds.shape[1]
        simd.copy_frame(out, offset, backgrounds[background], 0, background_size)
        draw_sprites(grid, sprites, draw_list, 0, count, out, offset)
    return True
