"""Operations on flat arrays for which Numba's own loops are several times slower.

Each is a plain function, which defines its meaning, and an LLVM implementation that replaces it in kernels.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

from flappy_gym.kernels.jit import inline

SUM_LANES = 16

# A flat array, the offset that pixel (0, 0) has or would have in it, and the stride of the rows.
type Image = tuple[np.ndarray, int, int]

_INLINED = {"forceinline": True, "_nrt": False}


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any = None) -> Any:
    """Return the address of `array[index]`, as a pointer to the type `pointee` if given."""
    pointer = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(pointer, pointee.as_pointer()) if pointee else pointer


def copy(target: np.ndarray, offset: int, source: np.ndarray, start: int, size: int) -> None:
    """Copy `size` bytes from `source[start:]` to `target[offset:]`."""
    target[offset : offset + size] = source[start : start + size]


@intrinsic
def _copy(_: Any, target: Any, offset: Any, source: Any, start: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = (_get_pointer(context, builder, signature.args[i], args[i], args[i + 1]) for i in (0, 2))
        cgutils.raw_memcpy(builder, *pointers, args[4], 1)

    return numba.void(target, numba.intp, source, numba.intp, numba.intp), generate


overload(copy, _INLINED, strict=False)(lambda *args: lambda *args: _copy(*args))


@inline
def copy_frame(target: np.ndarray, offset: int, source: np.ndarray, start: int, size: int) -> None:
    """Like `copy`, for kilobytes.

    On Zen 3, memcpy is several times slower if the target is 1 to 31 bytes past the source modulo 4,096.
    Consecutive allocations often are, because of malloc's 16-byte header.
    """
    distance = np.int64(target.ctypes.data) + offset - np.int64(source.ctypes.data) - start
    if size >= 2048 and 0 < distance & 4095 < 32:
        for end in range(size, 0, -128):
            copy(target, offset + max(end - 128, 0), source, start + max(end - 128, 0), 128)
    else:
        copy(target, offset, source, start, size)


@inline
def copy_rows(target_image: Image, source_image: Image, row_count: int, size: int) -> None:
    """Copy the first `size` bytes of `row_count` rows."""
    (target, offset, stride), (source, start, source_stride) = target_image, source_image
    # Short rows are copied as two overlapping runs of constant size, which avoids a call to memcpy.
    if 16 <= size <= 32:
        for row in range(row_count):
            for x in (0, size - 16):
                copy(target, offset + row * stride + x, source, start + row * source_stride + x, 16)
    elif 2 <= size <= 4:
        for row in range(row_count):
            for x in (0, size - 2):
                copy(target, offset + row * stride + x, source, start + row * source_stride + x, 2)
    else:
        for row in range(row_count):
            copy(target, offset + row * stride, source, start + row * source_stride, size)


def make_masked_blit(lanes: int) -> Callable[..., None]:
    """Return a function that draws `lanes` bytes at once."""

    def blit(target: np.ndarray, offset: int, source: np.ndarray, mask: np.ndarray, start: int) -> None:
        """Draw on `target[offset:]`. At transparent pixels, `mask` is 255 and `source` is 0."""
        run = slice(start, start + lanes)
        target[offset : offset + lanes] = target[offset : offset + lanes] & mask[run] | source[run]

    @intrinsic
    def compiled(_: Any, target: Any, offset: Any, source: Any, mask: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            run_type = ir.VectorType(ir.IntType(8), lanes) if lanes > 8 else ir.IntType(8 * lanes)
            pointers = [
                _get_pointer(context, builder, signature.args[i], args[i], index, run_type)
                for i, index in ((0, args[1]), (2, args[4]), (3, args[4]))
            ]
            previous, pixels, is_transparent = (builder.load(pointer, align=1) for pointer in pointers)
            builder.store(builder.or_(builder.and_(previous, is_transparent), pixels), pointers[0], align=1)

        return numba.void(target, numba.intp, source, mask, numba.intp), generate

    overload(blit, _INLINED, strict=False)(lambda *args: lambda *args: compiled(*args))
    return blit


def sum_rows(
    target: np.ndarray, offset: int, source: np.ndarray, start: int, stride: int, weights: np.ndarray, count: int
) -> None:
    """Write the weighted sum of `count` rows of SUM_LANES values to `target[offset:]`, summing in order."""
    for lane in range(SUM_LANES):
        total = np.float32(0)
        for row in range(count):
            total += weights[row] * np.float32(source[start + row * stride + lane])
        target[offset + lane] = total


@intrinsic
def _sum_rows(_: Any, target: Any, offset: Any, source: Any, start: Any, stride: Any, weights: Any, n: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        floats, uint8s = ir.VectorType(ir.FloatType(), SUM_LANES), ir.VectorType(ir.IntType(8), SUM_LANES)
        total = cgutils.alloca_once_value(builder, floats(None))
        with cgutils.for_range(builder, args[6]) as loop:
            index = builder.add(args[3], builder.mul(loop.index, args[4]))
            row = builder.load(_get_pointer(context, builder, source, args[2], index, uint8s), align=1)
            weight = builder.load(_get_pointer(context, builder, weights, args[5], loop.index))
            weight = builder.insert_element(floats(None), weight, ir.IntType(32)(0))
            weight = builder.shuffle_vector(weight, weight, ir.VectorType(ir.IntType(32), SUM_LANES)(None))
            product = builder.fmul(weight, builder.uitofp(row, floats))
            builder.store(builder.fadd(builder.load(total), product), total)
        pointer = _get_pointer(context, builder, target, args[0], args[1], floats)
        builder.store(builder.load(total), pointer, align=4)

    return numba.void(target, numba.intp, source, numba.intp, numba.intp, weights, numba.intp), generate


@overload(sum_rows, _INLINED, strict=False)
def _select_sum_rows(*args: Any) -> Callable[..., None]:
    if args[2].dtype == numba.uint8:
        return lambda *args: _sum_rows(*args)
    generic = numba.njit(sum_rows, **_INLINED)
    return lambda *args: generic(*args)
