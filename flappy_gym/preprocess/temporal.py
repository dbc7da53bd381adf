"""Steps that combine a frame with earlier frames of the same episode."""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

from flappy_gym import validation
from flappy_gym.kernels import simd
from flappy_gym.kernels.jit import inline, kernel
from flappy_gym.kernels.parallel import parallel_apply
from flappy_gym.preprocess.base import History, HistoryOp, TemporalStep

type Array = np.ndarray

MAX_STACK = 256
_RESET, _KEEP = HistoryOp.RESET, HistoryOp.KEEP


@dataclass(frozen=True)
class Stack(TemporalStep):
    """Stacks the latest frames on a new first axis, oldest first. An episode starts with its first frame repeated.

    Args:
        frames: The number of frames, at most 256.
    """

    frames: int = 4
    depth = property(lambda self: self.frames)

    def __post_init__(self) -> None:
        object.__setattr__(self, "frames", validation.validate_int("Stack's frames", self.frames, 1, MAX_STACK))

    def space(self, space: Box) -> Box:
        low, high = (np.stack([bound] * self.frames) for bound in (space.low, space.high))
        return Box(low, high, dtype=low.dtype.type)

    def __call__(self, frames: Array, indices: Array, ops: Array, history: History) -> Array:
        ring, counts = history

        def stack_chunk(out: Array, frames: Array, indices: Array, ops: Array) -> None:
            _stack(_as_bytes(frames), indices, ops, _as_bytes(ring), counts, self.frames, _as_bytes(out))

        out = np.empty((len(frames), *ring.shape[1:]), frames.dtype)
        return parallel_apply(stack_chunk, out, frames, indices, ops)


@dataclass(frozen=True)
class Difference(TemporalStep):
    """Computes `current - weight * previous`, as float32. An episode's first output is its first frame.

    Args:
        weight: The coefficient of the previous frame, from 0 to 1.
    """

    weight: float = 1.0
    depth = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", validation.validate_float("Difference's weight", self.weight, 0, 1))

    def space(self, space: Box) -> Box:
        low, high, weight = space.low.astype(np.float32), space.high.astype(np.float32), np.float32(self.weight)
        if weight:  # 0 times an infinite bound would be NaN
            low, high = low - weight * high.clip(min=0), high - weight * low.clip(max=0)
        return Box(low, high, dtype=np.float32)

    def __call__(self, frames: Array, indices: Array, ops: Array, history: History) -> Array:
        ring, counts = history

        def subtract_chunk(out: Array, frames: Array, indices: Array, ops: Array) -> None:
            pairs, rows = ring.reshape(len(ring), 2, -1), out.reshape(len(out), -1)
            _difference(_as_bytes(frames), indices, ops, _as_bytes(ring), counts, pairs, self.weight, rows)

        return parallel_apply(subtract_chunk, np.empty(frames.shape, np.float32), frames, indices, ops)


def _as_bytes(array: Array) -> Array:
    flat = array.ravel()
    return flat if flat.dtype.char == "B" else flat.view(np.uint8)


@inline
def _push_frame(frames: Array, i: int, size: int, env: int, op: int, ring: Array, counts: Array, depth: int) -> int:
    """Store frame `i` in the env's ring buffer, and return its number n in the episode. Its slot is n % depth."""
    if op != _KEEP:
        counts[env] = 0 if op == _RESET else counts[env] + 1
        simd.copy_frame(ring, (env * depth + counts[env] % depth) * size, frames, i * size, size)
    return counts[env]


@kernel
def _stack(frames: Array, indices: Array, ops: Array, ring: Array, counts: Array, depth: int, out: Array) -> None:
    size = len(frames) // len(indices)
    for i in range(len(indices)):
        newest = _push_frame(frames, i, size, indices[i], ops[i], ring, counts, depth)
        for k in range(depth):
            slot = max(newest + 1 - depth + k, 0) % depth
            simd.copy_frame(out, (i * depth + k) * size, ring, (indices[i] * depth + slot) * size, size)


@kernel
def _difference(
    frames: Array, indices: Array, ops: Array, ring: Array, counts: Array, pairs: Array, weight: float, out: Array
) -> None:
    size = len(frames) // len(indices)
    for i in range(len(indices)):
        env = indices[i]
        newest = _push_frame(frames, i, size, env, ops[i], ring, counts, 2)
        current, previous, row = pairs[env, newest % 2], pairs[env, max(newest - 1, 0) % 2], out[i]
        coefficient = np.float32(weight if newest else 0)
        for x in range(len(row)):
            row[x] = np.float32(current[x]) - coefficient * np.float32(previous[x])
