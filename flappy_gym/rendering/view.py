"""The part of the screen to draw, in what colors and at what size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flappy_gym.kernels.jit import kernel
from flappy_gym.kernels.parallel import parallel_apply
from flappy_gym.rendering.resampling import resize


class View(NamedTuple):
    """A selection of rows and columns, then an optional color conversion, then an optional resize."""

    rows: range
    columns: range
    color: Callable[[np.ndarray], np.ndarray] | None = None
    size: tuple[int, int] | None = None
    # Draws (width, height) frames, ten times as fast as transposing them. It has no `size` and clips no sprite.
    is_transposed: bool = False

    def convert_colors(self, frames: np.ndarray) -> np.ndarray:
        return self.color(frames) if self.color else frames

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Return this view of complete RGB frames."""
        rows, columns = (slice(axis.start, axis.stop, axis.step) for axis in (self.rows, self.columns))
        frames = self.convert_colors(np.ascontiguousarray(select_pixels(frames, rows, columns)))
        return resize(frames, *self.size) if self.size else frames


def select_pixels(frames: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """Return `frames[:, rows, columns]`. NumPy would copy strided RGB pixels ten times more slowly."""
    selection = frames[:, rows, columns]
    if selection.shape[3:] != (3,) or selection.dtype != np.uint8 or selection.strides[2] == 3:
        return selection
    return parallel_apply(_copy_pixels, np.empty(selection.shape, np.uint8), selection)


@kernel
def _copy_pixels(out: np.ndarray, frames: np.ndarray) -> None:
    for i in range(len(out)):
        for y in range(out.shape[1]):
            source, target = frames[i, y], out[i, y]
            for x in range(len(target)):
                target[x, 0], target[x, 1], target[x, 2] = source[x, 0], source[x, 1], source[x, 2]
