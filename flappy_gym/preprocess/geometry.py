"""Steps that select, average or reorder pixels."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

from flappy_gym import validation
from flappy_gym.games.spec import MAX_SCREEN_SIDE
from flappy_gym.preprocess.base import Step, get_image_size
from flappy_gym.rendering.resampling import resize
from flappy_gym.rendering.view import select_pixels


def _transform_bounds(step: Step, space: Box) -> Box:
    """Return the output space of a step that only selects or moves values."""
    low, high = step(np.stack([space.low, space.high]))
    return Box(low, high, dtype=low.dtype.type)


class Selection(Step):
    """A step that keeps a slice of the rows and a slice of the columns."""

    @property
    @abstractmethod
    def slices(self) -> tuple[slice, slice]: ...

    def space(self, space: Box) -> Box:
        for size, selection in zip(get_image_size(self, space.shape), self.slices, strict=True):
            if (selection.start or 0) >= size or (selection.stop or 0) > size:
                raise ValueError(f"{self} does not fit in an image of shape {space.shape}")
        return _transform_bounds(self, space)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return select_pixels(frames, *self.slices)


@dataclass(frozen=True)
class Crop(Selection):
    """Keeps `frame[top:bottom, left:right]`.

    Args:
        top: The first row.
        bottom: The row after the last, or None for the frame's height.
        left: The first column.
        right: The column after the last, or None for the frame's width.
    """

    top: int = 0
    bottom: int | None = None
    left: int = 0
    right: int | None = None

    def __post_init__(self) -> None:
        for first, last in (("top", "bottom"), ("left", "right")):
            start = validation.validate_int(f"Crop's {first}", getattr(self, first), 0, MAX_SCREEN_SIDE)
            if getattr(self, last) is not None:
                validation.validate_int(f"Crop's {last}", getattr(self, last), start + 1, MAX_SCREEN_SIDE)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


@dataclass(frozen=True)
class Subsample(Selection):
    """Keeps `frame[::rows, ::columns]`.

    Args:
        rows: The stride of the rows.
        columns: The stride of the columns. By default the same.
    """

    rows: int
    columns: int | None = None

    def __post_init__(self) -> None:
        validation.validate_int("Subsample's rows", self.rows, 1, MAX_SCREEN_SIDE)
        if self.columns is not None:
            validation.validate_int("Subsample's columns", self.columns, 1, MAX_SCREEN_SIDE)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(None, None, self.rows), slice(None, None, self.columns or self.rows)


@dataclass(frozen=True)
class Resize(Step):
    """Resizes an image. Each output pixel is the mean of the area that it covers, in the input's dtype.

    Args:
        height: The output's height, at most 4,096.
        width: The output's width, at most 4,096.
    """

    height: int
    width: int

    def __post_init__(self) -> None:
        for name in ("height", "width"):
            size = validation.validate_int(f"Resize's {name}", getattr(self, name), 1, MAX_SCREEN_SIDE)
            object.__setattr__(self, name, size)

    def space(self, space: Box) -> Box:
        get_image_size(self, space.shape)
        shape = (self.height, self.width, *space.shape[2:])
        return Box(space.low.min(), space.high.max(), shape, space.low.dtype.type)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        get_image_size(self, frames.shape[1:])
        return resize(frames, self.height, self.width)


@dataclass(frozen=True)
class ChannelOrder(Step):
    """Moves the axis of the colors or of the stacked frames. A gray image gains that axis.

    A stack of color frames gets one axis for both, oldest frame first, as from SB3's `VecFrameStack`.

    Args:
        order: "first" or "last".
    """

    order: str

    def __post_init__(self) -> None:
        validation.validate_choice("ChannelOrder's order", self.order, ("first", "last"))

    def space(self, space: Box) -> Box:
        if len(space.shape) not in (2, 3, 4):
            raise ValueError(f"{self} takes an image or a stack of images, not shape {space.shape}")
        return _transform_bounds(self, space)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        axis = 1 if self.order == "first" else 3
        if frames.ndim == 3:
            return np.expand_dims(frames, axis)
        images = frames.swapaxes(0, 1) if frames.ndim == 5 else [frames]
        # As in SB3, the shorter of an image's two outer axes holds the channels.
        channel_axis = 1 if frames.shape[-3] < frames.shape[-1] else 3
        return np.stack([channel for image in images for channel in np.moveaxis(image, channel_axis, 0)], axis)
