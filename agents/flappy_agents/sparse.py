"""Products of a weight matrix and a batch of images that are stored as their few nonzero deltas."""

from typing import Any

import numpy as np
import torch

from flappy_gym.kernels.jit import inline, kernel

# Images in compressed rows, as (starts, pixels, deltas): image i has the entries `starts[i]:starts[i + 1]`.
type DeltaBatch = tuple[np.ndarray, np.ndarray, np.ndarray]

# Outside these bounds, a dense product is faster.
MIN_BATCH_SIZE, MAX_DENSITY = 64, 0.25


def subtract_first_image(images: torch.Tensor) -> DeltaBatch | None:
    """Return `images - images[0]` for uint8 (batch, pixels) on the CPU, or None if a dense product is faster."""
    if torch.compiler.is_compiling() or not images.is_cpu or images.dtype != torch.uint8:
        return None
    values = images.numpy()
    if len(values) < MIN_BATCH_SIZE or np.mean(values[:: len(values) // 16] != values[0]) > MAX_DENSITY:
        return None
    batch = np.empty(len(values) + 1, np.int64), np.empty(values.size, np.uint32), np.empty(values.size, np.float32)
    _encode_differences(values, create_flags(values.shape[1]), batch)
    return batch


class SparseLinear(torch.autograd.Function):
    """`torch.nn.functional.linear` for a `DeltaBatch` and a float32 weight."""

    @staticmethod
    def forward(ctx: Any, batch: DeltaBatch, weight: torch.Tensor) -> torch.Tensor:
        ctx.batch, ctx.weight_shape = batch, weight.shape
        out = np.zeros((len(batch[0]) - 1, len(weight)), np.float32)
        multiply_deltas(batch, weight.detach().T.contiguous().numpy(), out)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        total = np.zeros(ctx.weight_shape[::-1], np.float32)
        accumulate_gradient(ctx.batch, gradient.contiguous().numpy(), total)
        return None, torch.from_numpy(total).T.contiguous()


def create_flags(size: int) -> np.ndarray:
    """Return at least `size` clear flags, for `append_flagged_indices`."""
    return np.zeros(-(-size // 32) * 32, np.uint8)


@inline
def append_flagged_indices(flags: np.ndarray, indices: np.ndarray, count: int) -> int:
    """Write the set flags' indices from `indices[count]`, and return the new count. It needs a spare element."""
    words = flags.view(np.uint64)
    for block in range(len(words) // 4):  # nearly all flags are clear, so skip them 32 at a time
        if words[4 * block] | words[4 * block + 1] | words[4 * block + 2] | words[4 * block + 3]:
            for word in range(4 * block, 4 * block + 4):
                if words[word]:
                    for k in range(8 * word, 8 * word + 8):
                        indices[count] = k  # kept only if count is incremented
                        count += flags[k]
    return count


@kernel
def _encode_differences(images: np.ndarray, flags: np.ndarray, out: DeltaBatch) -> None:
    starts, pixels, deltas = out
    reference = images[0]
    count = starts[0] = 0
    for i in range(len(images)):
        image = images[i]
        for k in range(len(image)):
            flags[k] = image[k] != reference[k]
        count = starts[i + 1] = append_flagged_indices(flags, pixels, count)
        for entry in range(starts[i], count):
            deltas[entry] = np.float32(image[pixels[entry]]) - np.float32(reference[pixels[entry]])


@kernel
def multiply_deltas(batch: DeltaBatch, weight: np.ndarray, out: np.ndarray) -> None:
    """Add `batch @ weight` to `out`. `weight` is (pixels, outputs)."""
    starts, pixels, deltas = batch
    for i in range(len(out)):
        row, entry = out[i], starts[i]
        while entry + 4 <= starts[i + 1]:  # four at a time, to pass over `row` less often
            a, b = weight[pixels[entry]], weight[pixels[entry + 1]]
            c, d = weight[pixels[entry + 2]], weight[pixels[entry + 3]]
            p, q, r, s = deltas[entry], deltas[entry + 1], deltas[entry + 2], deltas[entry + 3]
            for k in range(len(row)):
                row[k] += (p * a[k] + q * b[k]) + (r * c[k] + s * d[k])
            entry += 4
        for remaining in range(entry, starts[i + 1]):
            a, p = weight[pixels[remaining]], deltas[remaining]
            for k in range(len(row)):
                row[k] += p * a[k]


@kernel
def accumulate_gradient(batch: DeltaBatch, gradient: np.ndarray, total: np.ndarray) -> None:
    """Add `batch.T @ gradient` to `total`, in the precision of `total`."""
    starts, pixels, deltas = batch
    for i in range(len(gradient)):
        row = gradient[i]
        for entry in range(starts[i], starts[i + 1]):
            target, delta = total[pixels[entry]], total.dtype.type(deltas[entry])
            for k in range(len(row)):
                target[k] += delta * row[k]
