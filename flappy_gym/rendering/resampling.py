"""Resizing by area averaging.

The result is defined by the order of the float32 operations: rows are summed first, then columns, each in
increasing order. Stored agents depend on these exact values.
"""

import functools
import math

import numpy as np

from flappy_gym.kernels import simd
from flappy_gym.kernels.jit import inline, kernel
from flappy_gym.kernels.parallel import parallel_apply
from flappy_gym.kernels.simd import Image

MAX_UNROLLED_FACTOR = 8

# For each output index along an axis: the first and the end index of the inputs that it covers, and their weights.
type Taps = tuple[np.ndarray, np.ndarray]
# The taps of the rows and of the columns, the channel count, and the term that rounds integer outputs.
type Filter = tuple[Taps, Taps, int, float]
# Top, bottom, left, right.
type Rectangle = tuple[int, int, int, int]


@functools.lru_cache(maxsize=64)
def compute_taps(input_size: int, output_size: int) -> Taps:
    edges = np.arange(output_size + 1)[:, None] * input_size
    first, end = edges[:-1] // output_size, -(-edges[1:] // output_size)
    inputs = first + np.arange((end - first).max())
    overlaps = np.minimum(edges[1:], (inputs + 1) * output_size) - np.maximum(edges[:-1], inputs * output_size)
    return np.hstack([first, end]), (overlaps.clip(0) / input_size).astype(np.float32)


def resize(frames: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize frames of shape (count, rows, columns) or (count, rows, columns, channels). The dtype is kept."""
    rows, columns = compute_taps(frames.shape[1], height), compute_taps(frames.shape[2], width)
    channel_count, rounding = math.prod(frames.shape[3:]), 0.5 if frames.dtype.kind in "iu" else 0.0
    area_filter = rows, columns, channel_count, rounding
    factor, remainder = divmod(frames.shape[2], width)
    is_unrolled = channel_count == 1 and not remainder and factor <= MAX_UNROLLED_FACTOR

    def resize_chunk(out: np.ndarray, frames: np.ndarray) -> None:
        if is_unrolled and frames.dtype == np.uint8 and frames.shape[1] == height and factor != 6:
            _average_columns(frames.ravel(), tuple(range(factor)), out.ravel())
        elif is_unrolled:
            lines = np.empty(height * frames.shape[2], np.float32)
            _resize_by_factor(frames.ravel(), rows, tuple(columns[1][0]), rounding, lines, out.ravel())
        else:
            line = np.empty(frames.shape[2] * channel_count, np.float32)
            _resize_frames(frames.ravel(), area_filter, line, out.ravel())

    out = np.empty((len(frames), height, width, *frames.shape[3:]), frames.dtype)
    return parallel_apply(resize_chunk, out, frames)


@inline
def _sum_input_rows(image: Image, rows: Taps, y: int, begin: int, end: int, line: np.ndarray) -> None:
    """Compute elements `begin` to `end` of output row `y` at the input's width, into `line`."""
    source, offset, stride = image
    spans, weights = rows[0][np.uint64(y)], rows[1][np.uint64(y)]
    start, count = offset + spans[0] * stride, spans[1] - spans[0]
    if end - begin >= simd.SUM_LANES:
        x = begin
        while x < end:
            x = min(x, end - simd.SUM_LANES)  # the last run may overlap the one before it
            simd.sum_rows(line, x, source, start + x, stride, weights, count)
            x += simd.SUM_LANES
    else:
        for x in range(begin, end):
            total = np.float32(0)
            for k in range(count):
                total += weights[k] * np.float32(source[start + k * stride + x])
            line[x] = total


@inline
def resize_rectangle(image: Image, area_filter: Filter, region: Rectangle, line: np.ndarray, target: Image) -> None:
    """Compute `region` of the output. `line` is scratch space for one input row."""
    rows, (spans, weights), channel_count, rounding = area_filter
    out, offset, stride = target
    top, bottom, left, right = region
    begin, end = spans[left, 0] * channel_count, spans[right - 1, 1] * channel_count
    for y in range(top, bottom):
        _sum_input_rows(image, rows, y, begin, end, line)
        # Unsigned indices spare Numba's handling of negative ones.
        for channel in range(channel_count):
            for x in range(left, right):
                column, total = np.uint64(x), np.float32(rounding)
                first, tap = spans[column, 0], 0
                while first + tap < spans[column, 1]:
                    value = line[np.uint64((first + tap) * channel_count + channel)]
                    total += weights[column, np.uint64(tap)] * value
                    tap += 1
                out[np.uint64(offset + y * stride + x * channel_count + channel)] = total


@kernel
def _resize_frames(frames: np.ndarray, area_filter: Filter, line: np.ndarray, out: np.ndarray) -> None:
    (row_spans, _), (column_spans, _), channel_count, _ = area_filter
    height, width = len(row_spans), len(column_spans)
    for i in range(len(out) // (height * width * channel_count)):
        source = frames, i * row_spans[-1, 1] * len(line), len(line)
        target = out, i * height * width * channel_count, width * channel_count
        resize_rectangle(source, area_filter, (0, height, 0, width), line, target)


@kernel
def _resize_by_factor(
    frames: np.ndarray, rows: Taps, weights: tuple[float, ...], rounding: float, lines: np.ndarray, out: np.ndarray
) -> None:
    """Divide the width of gray frames by `len(weights)`. That is a compile-time constant, so LLVM vectorizes it."""
    height = len(rows[0])
    stride, size = len(lines) // height, len(lines) // len(weights)
    for i in range(len(out) // size):
        for y in range(height):
            _sum_input_rows((frames, i * rows[0][-1, 1] * stride, stride), rows, y, 0, stride, lines[y * stride :])
        pixels = out[i * size : (i + 1) * size]
        for j in range(size):
            total = np.float32(rounding)
            for k in range(len(weights)):
                total += weights[0] * lines[j * len(weights) + k]
            pixels[j] = total


@kernel
def _average_columns(frames: np.ndarray, offsets: tuple[int, ...], out: np.ndarray) -> None:
    """Like `_resize_by_factor`, in integers. That is exact for a power of two, and an odd factor has no ties."""
    factor = len(offsets)
    for j in range(len(out)):
        total = np.uint16(factor // 2)
        for k in range(factor):
            total = np.uint16(total + frames[j * factor + k])
        out[j] = total // np.uint16(factor)
