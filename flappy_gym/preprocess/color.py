"""Steps that convert each RGB pixel to one byte, independently of its neighbors."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Box

from flappy_gym import validation
from flappy_gym.games import Palette, get_game
from flappy_gym.kernels.jit import kernel
from flappy_gym.kernels.parallel import parallel_apply
from flappy_gym.preprocess.base import Step

_NO_COLOR = -1  # Numba cannot index an empty tuple


class ColorStep(Step):
    value = 255  # the highest output

    def space(self, space: Box) -> Box:
        self._validate_input(space.shape, space.low.dtype)
        return Box(0, self.value, space.shape[:2], np.uint8)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        self._validate_input(frames.shape[1:], frames.dtype)
        return parallel_apply(self._convert, np.empty(frames.shape[:-1], np.uint8), frames)

    @abstractmethod
    def _convert(self, out: np.ndarray, frames: np.ndarray) -> None: ...

    def _validate_input(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if shape[2:] != (3,) or dtype.char != "B":
            raise ValueError(f"{self} takes uint8 (height, width, 3) images, not {dtype} {shape}")


@dataclass(frozen=True)
class Grayscale(ColorStep):
    """Converts uint8 (height, width, 3) to uint8 (height, width) with PLE's 0.21 R + 0.72 G + 0.07 B, rounded."""

    def _convert(self, out: np.ndarray, frames: np.ndarray) -> None:
        _grayscale(frames.ravel(), out.ravel())


@dataclass(frozen=True)
class Binarise(ColorStep):
    """Converts uint8 (height, width, 3) to uint8 (height, width), nonzero on the player and the obstacles.

    It classifies exact colors, so it must come before `Resize`. PLE draws its grass in the pipes' colors, so crop
    the ground on that engine.

    Args:
        value: The nonzero value. SB3's CnnPolicy expects 255.
        palette: The colors to classify by. By default the game's, or FlappyBird's outside an env of this package.
        allow_blended: Accept an input from `Resize`, and classify it by FlappyBird's palette. Small objects can
            vanish. Saved runs of format 1 with that order are opened this way.
    """

    value: int = 1
    palette: Palette | None = field(default=None, kw_only=True, repr=False)
    allow_blended: bool = field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", validation.validate_int("Binarise's value", self.value, 1, 255))
        if not isinstance(self.palette, Palette | None):
            raise ValueError(f"Binarise's palette must be a flappy_gym.games.Palette, not {self.palette!r}")

    def _convert(self, out: np.ndarray, frames: np.ndarray) -> None:
        palette = self.palette or get_game("FlappyBird").palette or Palette()
        foreground, background = palette.foreground or (_NO_COLOR,), palette.background or (_NO_COLOR,)
        _binarise(frames.ravel(), out.ravel(), self.value, foreground, background, int(palette.min_red_minus_blue))


@kernel
def _grayscale(rgb: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = np.int32(np.rint(0.21 * rgb[3 * i] + 0.72 * rgb[3 * i + 1] + 0.07 * rgb[3 * i + 2]))


@kernel
def _binarise(
    rgb: np.ndarray, out: np.ndarray, value: int, foreground: tuple, background: tuple, min_red_minus_blue: int
) -> None:
    for i in range(len(out)):
        red, green, blue = np.int32(rgb[3 * i]), np.int32(rgb[3 * i + 1]), np.int32(rgb[3 * i + 2])
        color = np.int32(red << 16 | green << 8 | blue)
        is_foreground = np.int32(red - blue) >= np.int32(min_red_minus_blue)
        for k in range(len(background)):
            is_foreground &= color != np.int32(background[k])
        for k in range(len(foreground)):
            is_foreground |= color == np.int32(foreground[k])
        out[i] = value if is_foreground else 0
