"""A game's images, converted once to the rows, columns and colors of a view."""

import functools
import math
from typing import NamedTuple

import numpy as np

from flappy_gym import validation
from flappy_gym.games.spec import MAX_SCREEN_SIDE, GameProperties, SpriteSheet
from flappy_gym.rendering.view import View

MARGIN = 16
MAX_BACKGROUNDS, MAX_SPRITE_IMAGES = 256, 4096

# The first row, the step and the count of the rows to draw; the same for the columns; the bytes per pixel.
type Grid = tuple[int, int, int, int, int, int, int]
# The pixels; their mask; and for each sprite its offset, rows, bytes per row and whether it is opaque.
type Sprites = tuple[np.ndarray, np.ndarray, np.ndarray]


class Atlas(NamedTuple):
    """Each sprite is stored once for each phase that it can have on the view's grid, so drawing copies whole rows.

    MARGIN transparent bytes between the rows let a copy run past either end of one.
    """

    grid: Grid
    backgrounds: np.ndarray  # a flat frame for each
    background_size: int  # the leading bytes of a background that can be visible
    sprites: Sprites
    is_transposed: bool


@functools.lru_cache(maxsize=8)
def load_sprite_sheet(properties: GameProperties) -> SpriteSheet:
    """Load and validate a game's images."""
    assert properties.load_sprites and properties.screen_shape
    sheet, screen_shape = properties.load_sprites(), (*properties.screen_shape, 3)
    validation.validate_int("the number of backgrounds", len(sheet.backgrounds), 1, MAX_BACKGROUNDS)
    validation.validate_int("the number of sprites", len(sheet.sprites), 0, MAX_SPRITE_IMAGES)
    validation.validate_int("first_occluded_row", sheet.first_occluded_row, 0)
    for index, image in enumerate(sheet.backgrounds):
        if (image.dtype, image.shape) != (np.uint8, screen_shape):
            raise ValueError(f"background {index} must be uint8 {screen_shape}, not {image.dtype} {image.shape}")
    for index, image in enumerate(sheet.sprites):
        is_rgba = image.dtype == np.uint8 and image.shape[2:] == (4,)
        if not (is_rgba and image.size and max(image.shape) <= MAX_SCREEN_SIDE):
            raise ValueError(
                f"sprite {index} must be uint8 (height, width, 4) with sides from 1 to {MAX_SCREEN_SIDE}, "
                f"not {image.dtype} {image.shape}"
            )
        if ((image[..., 3] + 1) > 1).any():
            raise ValueError(f"sprite {index} has alpha values other than 0 and 255")
    return sheet


@functools.lru_cache(maxsize=32)
def build_atlas(properties: GameProperties, view: View) -> Atlas:
    """Convert a game's images to `view`, ignoring `view.size`."""
    sheet, rows, columns = load_sprite_sheet(properties), view.rows, view.columns
    backgrounds = view._replace(size=None)(np.stack(sheet.backgrounds))
    sprites, depth = sheet.sprites, math.prod(backgrounds.shape[3:])
    visible_row_count = len(range(rows.start, min(rows.stop, sheet.first_occluded_row), rows.step))
    if view.is_transposed:
        rows, columns, visible_row_count = columns, rows, len(columns)
        backgrounds, sprites = backgrounds.swapaxes(1, 2).copy(), [image.swapaxes(0, 1) for image in sprites]

    def split_by_phase(image: np.ndarray, fill_value: int) -> np.ndarray:
        height, width = -(-len(image) // rows.step), -(-image.shape[1] // columns.step)
        padded = np.full((height * rows.step, width * columns.step, depth), fill_value, np.uint8)
        padded[: len(image), : image.shape[1]] = image
        phases = np.full((rows.step * columns.step, height, width * depth + MARGIN), fill_value, np.uint8)
        padded = padded.reshape(height, rows.step, width, columns.step, depth).transpose(1, 3, 0, 2, 4)
        phases[..., :-MARGIN] = padded.reshape(len(phases), height, -1)
        return phases

    pixels, masks, layout = [np.zeros(MARGIN, np.uint8)], [np.full(MARGIN, 255, np.uint8)], []
    for sprite in sprites:
        colors = view.convert_colors(sprite[None, ..., :3]).reshape(*sprite.shape[:2], depth)
        alpha = np.stack([sprite[..., 3]] * depth, -1)
        phases, mask = split_by_phase(colors & alpha, 0), split_by_phase(~alpha, 255)
        is_opaque = not mask[..., :-MARGIN].any()
        layout.append((sum(map(len, pixels)), phases.shape[1], phases.shape[2] - MARGIN, is_opaque))
        pixels.append(phases.ravel())
        masks.append(mask.ravel())
    return Atlas(
        grid=(rows.start, rows.step, len(rows), columns.start, columns.step, len(columns), depth),
        backgrounds=backgrounds.reshape(len(backgrounds), -1),
        background_size=visible_row_count * len(columns) * depth,
        sprites=(np.concatenate(pixels), np.concatenate(masks), np.array(layout, np.int64).reshape(-1, 4)),
        is_transposed=view.is_transposed,
    )
