"""Turns records into frames."""

import functools
from collections.abc import Callable

import numpy as np

from flappy_gym.games import GameProperties, GameSpec
from flappy_gym.games.rules import MAX_SPRITES, get_kernel
from flappy_gym.kernels.parallel import parallel_apply
from flappy_gym.rendering import patches
from flappy_gym.rendering.atlas import build_atlas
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
            draw = self._draw_fns[view] = self._make_draw_fn(view)
        return draw(records, indices)

    def _make_draw_fn(self, view: View) -> DrawFn:
        atlas: tuple = tuple(build_atlas(self._properties, view))  # Numba dispatches faster on a plain tuple
        _, _, height, _, _, width, depth = atlas[0]
        channels = (depth,) if depth > 1 else ()
        uses_patches = patches.is_patch_cache_faster(view)
        kernel = get_kernel(patches.draw_resized_frames if uses_patches else draw_frames, self._game)

        def run_kernel(records: np.ndarray, images: tuple, out: np.ndarray, indices: np.ndarray) -> None:
            if not kernel(records, indices, self._theme, images, np.empty((MAX_SPRITES, 4), np.int64), out.ravel()):
                raise IndexError(
                    f"{self._game.name}'s build_draw_list must use background indices below {len(atlas[1])}, "
                    f"sprite indices below {len(atlas[3][2])}, and at most {MAX_SPRITES} sprites"
                )

        def draw(records: np.ndarray, indices: np.ndarray) -> np.ndarray:
            frames = np.empty((len(indices), height, width, *channels), np.uint8)
            parallel_apply(functools.partial(run_kernel, records, atlas), frames, indices)
            return resize(frames, *view.size) if view.size else frames

        if not (view.size and uses_patches):
            return draw
        pool, shape = patches.get_workspace_pool(self._properties, view), (*view.size, *channels)

        def draw_patches(records: np.ndarray, indices: np.ndarray) -> np.ndarray:
            try:
                workspace = pool.pop()
            except IndexError:
                workspace = patches.create_workspace(self._properties, view)
            run_kernel(records, workspace, out := np.empty((len(indices), *shape), np.uint8), indices)
            pool.append(workspace)
            return out

        return draw_patches
