"""Turns records into frames."""

from collections.abc import Callable

import numpy as np

from flappy_gym.games import GameProperties, GameSpec
from flappy_gym.games.rules import MAX_SPRITES, get_kernel
from flappy_gym.kernels.parallel import parallel_apply
from flappy_gym.rendering import patches
from flappy_gym.rendering.atlas import build_atlas, load_sprite_sheet
from flappy_gym.rendering.rasterizer import draw_frames
from flappy_gym.rendering.resampling import resize
from flappy_gym.rendering.view import View

type DrawFn = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Renderer:
    """Draws one game under one set of options and one theme. It loads nothing before the first frame."""

    def __init__(self, game: GameSpec, properties: GameProperties, theme: int) -> None:
        self._game, self._properties, self._theme = game, properties, theme
        self._draw_fns: dict[View, DrawFn] = {}

    def render(self, records: np.ndarray, indices: np.ndarray, view: View) -> np.ndarray:
        """Return `view` of the frames of `records[indices]`, in a newly allocated array."""
        if (draw := self._draw_fns.get(view)) is None:
            make_draw_fn = self._make_patch_draw_fn if patches.is_patch_cache_faster(view) else self._make_draw_fn
            draw = self._draw_fns[view] = make_draw_fn(view)
        return draw(records, indices)

    def _make_draw_fn(self, view: View) -> DrawFn:
        atlas, kernel = build_atlas(self._properties, view), get_kernel(draw_frames, self._game)
        sprites = atlas.pixels, atlas.mask, atlas.layout
        arguments = self._theme, atlas.grid, atlas.backgrounds, atlas.background_size, sprites

        def draw(records: np.ndarray, indices: np.ndarray) -> np.ndarray:
            def draw_chunk(out: np.ndarray, indices: np.ndarray) -> None:
                if not kernel(records, indices, *arguments, np.empty((MAX_SPRITES, 4), np.int64), out.ravel()):
                    raise self._make_draw_list_error()

            frames = parallel_apply(draw_chunk, np.empty((len(indices), *atlas.shape), np.uint8), indices)
            return resize(frames, *view.size) if view.size else frames

        return draw

    def _make_patch_draw_fn(self, view: View) -> DrawFn:
        assert view.size
        shape = (*view.size, *build_atlas(self._properties, view).shape[2:])
        kernel = get_kernel(patches.draw_resized_frames, self._game)
        pool = patches.get_argument_pool(self._properties, view)

        def draw(records: np.ndarray, indices: np.ndarray) -> np.ndarray:
            try:
                arguments = pool.pop()
            except IndexError:
                arguments = patches.create_arguments(self._properties, view)
            out, draw_list = np.empty((len(indices), *shape), np.uint8), np.empty((MAX_SPRITES, 4), np.int64)
            if not kernel(records, indices, self._theme, *arguments, draw_list, out.ravel()):
                raise self._make_draw_list_error()
            pool.append(arguments)
            return out

        return draw

    def _make_draw_list_error(self) -> IndexError:
        sheet = load_sprite_sheet(self._properties)
        return IndexError(
            f"{self._game.name}'s build_draw_list must use background indices below {len(sheet.backgrounds)}, "
            f"sprite indices below {len(sheet.sprites)}, and at most {MAX_SPRITES} sprites"
        )
