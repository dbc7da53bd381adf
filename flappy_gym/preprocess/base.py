"""The base classes of preprocessing steps."""

from abc import ABC, abstractmethod
from typing import Final

import numpy as np
from gymnasium.spaces import Box

type History = tuple[np.ndarray, ...]  # the ring buffer of each env's frames, and each env's frame count


class Step(ABC):
    """A function of a batch of frames. Subclass it for a custom step."""

    @abstractmethod
    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Transform `frames`, of shape (count, *input_shape), to an array of shape (count, *output_shape)."""

    def space(self, space: Box) -> Box:
        """Return the space of one output. By default its bounds are those of the output's dtype.

        Args:
            space: The space of one input.

        Raises:
            ValueError: If the step does not accept such input.
        """
        outputs = self(np.stack([space.low, space.high]))
        if not isinstance(outputs, np.ndarray) or outputs.shape[:1] != (2,) or outputs.dtype.kind not in "biuf":
            raise ValueError(f"{self} must return a numeric NumPy array with a row for each frame")
        shape, dtype = outputs.shape[1:], outputs.dtype
        if dtype.kind in "iu":
            return Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)
        return Box(0, 1, shape, dtype.type) if dtype.kind == "b" else Box(-np.inf, np.inf, shape, dtype.type)


class HistoryOp:
    """The effect of a new frame on an env's history."""

    PUSH: Final = 0
    RESET: Final = 1  # the frame is an episode's first
    KEEP: Final = 2  # the env has not stepped


class TemporalStep(ABC):
    """A function of each env's last `depth` frames, which a `Pipeline` keeps in a ring buffer."""

    depth: int

    @abstractmethod
    def space(self, space: Box) -> Box: ...

    @abstractmethod
    def __call__(self, frames: np.ndarray, indices: np.ndarray, ops: np.ndarray, history: History) -> np.ndarray:
        """Add `frames[i]` to the history of env `indices[i]` according to `ops[i]`, and return the outputs."""


AnyStep = Step | TemporalStep


def get_image_size(step: Step, shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the height and width in `shape`, and raise if it is not the shape of an image."""
    if 0 in shape or (len(shape) != 2 and shape[2:] not in ((1,), (3,))):
        raise ValueError(
            f"{step} takes images of shape (height, width) or (height, width, 3), not {shape}: "
            "use a pixel id, and put it before Stack and ChannelOrder"
        )
    return shape[0], shape[1]
