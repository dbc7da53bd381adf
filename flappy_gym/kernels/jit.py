"""The Numba decorators that every compiled function goes through."""

import contextlib
from collections.abc import Callable, Mapping
from types import CellType, FunctionType
from typing import Any, cast

import numba

from flappy_gym.kernels.dependencies import compute_fingerprint, get_names, get_python_function, iter_dependencies

# One env's state: a row of a structured array, read as s["y"].
Record = Any

# Kernels allocate nothing, so they do without Numba's reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` into each kernel that calls it, without bounds checks."""
    return cast(F, numba.njit(function, forceinline=True, **_OPTIONS))


def kernel[F: Callable[..., Any]](function: F, **options: bool) -> F:
    """Compile `function` for calls from Python, without bounds checks, and cache the result on disk.

    Its callees and constants must be defined before it, because the cache key covers them.
    """
    # Numba names its cache files after the function, and does not detect a change to a callee or to a constant.
    function.__qualname__ += f"_{compute_fingerprint(function)}"
    compiled = numba.njit(function, nogil=True, **(_OPTIONS | options))
    # Without a writable directory each process compiles again. With the JIT disabled there is nothing to cache.
    with contextlib.suppress(RuntimeError, AttributeError):
        compiled.enable_caching()
    return cast(F, compiled)


def substitute[F: Callable[..., Any]](
    function: F, replacements: Mapping[Callable[..., Any], Callable[..., Any]]
) -> F:
    """Return a copy of `function` that calls `replacements[f]` wherever it, or an inline callee, calls `f`."""

    def convert(value: Any) -> Any:
        if (callee := get_python_function(value)) is None:
            return value
        if value in replacements:
            return replacements[value]
        if any(isinstance(used, FunctionType) and used in replacements for used in iter_dependencies(callee)):
            return inline(substitute(callee, replacements))
        return value

    copy = _copy_function(cast(FunctionType, function))
    _convert_references(copy, convert)
    return cast(F, copy)


def compile_checked[F: Callable[..., Any]](function: F, **options: object) -> F:
    """Compile a user's function, and the plain functions of its module that it calls, with bounds checks.

    A function that is already compiled is returned unchanged.
    """
    compiled: dict[FunctionType, Any] = {}

    def convert(value: Any) -> Any:
        if not isinstance(value, FunctionType) or value.__module__ != function.__module__:
            return value
        if value not in compiled:
            # A cached kernel imports its callees' modules by name, which fails for a script or a plugin file.
            copy = _copy_function(value, __name__)
            compiled[value] = numba.njit(copy, forceinline=True, boundscheck=True, **(_OPTIONS | options))
            _convert_references(copy, convert)
        return compiled[value]

    return convert(function)


def _copy_function(function: FunctionType, module: str | None = None) -> FunctionType:
    namespace = function.__globals__ | ({"__name__": module} if module else {})
    closure = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, closure)


def _convert_references(function: FunctionType, convert: Callable[[Any], Any]) -> None:
    namespace = function.__globals__
    namespace.update({name: convert(namespace[name]) for name in get_names(function.__code__) if name in namespace})
    for cell in function.__closure__ or ():
        cell.cell_contents = convert(cell.cell_contents)
