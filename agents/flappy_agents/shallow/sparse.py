"""The first layer, computed from the few pixels where an image differs down a column.

Write a column as running sums of its deltas: x[r] = e[0] + ... + e[r]. Then x . W = e . S, where S[r] is the
sum of W from row r down. A difference frame has 7,200 pixels and a few hundred nonzero ones, but only about fifty
nonzero deltas, because pipes are vertical. The gradient of W is likewise the running sum of the gradient of S.
"""

import numpy as np
import torch

from flappy_agents.sparse import (
    DeltaBatch,
    accumulate_gradient,
    append_flagged_indices,
    create_flags,
    multiply_deltas,
)
from flappy_gym.kernels.jit import kernel


class SparseDeltaLinear:
    """`features @ weight` and its gradient, for images `width` pixels wide."""

    def __init__(self, weight: torch.Tensor, width: int) -> None:
        self._weight, self._width = weight, width
        self._sums = np.empty(weight.shape, np.float32)
        # In float32, a pixel that was never nonzero would be left with rounding error for RMSProp to magnify.
        self._gradient = np.zeros(weight.shape, np.float64)
        self._pixels, self._deltas = np.empty(0, np.uint32), np.empty(0, np.float32)
        self.refresh()

    def refresh(self) -> None:
        """Reload the weight."""
        weight, sums = self._split_rows(self._weight.detach().numpy()), self._split_rows(self._sums)
        sums[-1] = weight[-1]
        for row in reversed(range(len(sums) - 1)):  # several times faster than cumsum
            np.add(weight[row], sums[row + 1], out=sums[row])

    def encode(self, features: np.ndarray, rows: np.ndarray) -> DeltaBatch:
        """Return the deltas of `features[rows]`."""
        if features.shape[1:] != self._sums.shape[:1]:  # the kernels do not check bounds
            raise ValueError(f"features must have shape (batch, {len(self._sums)}), not {features.shape}")
        if (size := len(rows) * features.shape[1]) >= len(self._pixels):
            self._pixels = np.empty(size + 1, np.uint32)
            self._deltas = np.empty(size + 1, np.float32)
        starts = np.empty(len(rows) + 1, np.int64)
        differs = create_flags(features.shape[1])
        _encode_deltas(features, rows, self._width, differs, (starts, self._pixels, self._deltas))
        return starts, self._pixels[: starts[-1]].copy(), self._deltas[: starts[-1]].copy()

    def forward(self, batch: DeltaBatch) -> np.ndarray:
        out = np.zeros((len(batch[0]) - 1, self._sums.shape[1]), np.float32)
        multiply_deltas(batch, self._sums, out)
        return out

    def backward(self, batch: DeltaBatch, gradient: torch.Tensor) -> None:
        """Add the gradient that flows back from these images' outputs."""
        accumulate_gradient(batch, gradient.contiguous().numpy(), self._gradient)

    def take_gradient(self) -> torch.Tensor:
        """Return the weight's gradient since the last call."""
        out, total = np.empty_like(self._sums), 0.0
        for row, gradient in zip(self._split_rows(out), self._split_rows(self._gradient), strict=True):
            total += gradient
            row[:], gradient[:] = total, 0
        return torch.from_numpy(out)

    def _split_rows(self, weight: np.ndarray) -> np.ndarray:
        return weight.reshape(-1, self._width * weight.shape[1])


@kernel
def _encode_deltas(features: np.ndarray, rows: np.ndarray, width: int, differs: np.ndarray, out: tuple) -> None:
    starts, pixels, deltas = out
    count = starts[0] = 0
    for i in range(len(rows)):
        x = features[rows[i]]
        for k in range(width):
            differs[k] = x[k] != 0
        lower, flags = x[width:], differs[width:]
        for k in range(len(lower)):
            flags[k] = lower[k] != x[k]
        count = append_flagged_indices(differs, pixels, count)
        for entry in range(starts[i], count):
            k = pixels[entry]
            deltas[entry] = x[k] - x[k - width] if k >= width else x[k]
        starts[i + 1] = count
