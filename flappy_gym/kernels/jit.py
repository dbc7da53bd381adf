"""The Numba decorators that every compiled function goes through."""

from collections.abc import Callable, Mapping
from types import CellType, FunctionType
from typing import Any, cast

import numba

from flappy_gym.kernels.cache import KernelCache, get_references, iter_referenced_values

# One env's state: a row of a structured array, read as s["y"].
Record = Any

# Kernels allocate nothing, so they do without Numba's reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` into each kernel that calls it, without bounds checks."""
    return cast(F, numba.njit(function, forceinline=True, **_OPTIONS))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for calls from Python, without bounds checks, and cache the result on disk."""
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    compiled._cache = KernelCache(cast(FunctionType, function))
    return cast(F, compiled)


def substitute[F: Callable[..., Any]](function: F, replacements: Mapping[Any, Callable[..., Any]]) -> F:
    """Return a copy of `function` that calls `replacements[f]` wherever it, or an inline callee, calls `f`."""

    def convert(value: Any) -> Any:
        if not isinstance(callee := getattr(value, "py_func", value), FunctionType):
            return value
        if value in replacements:
            return replacements[value]
        return inline(substitute(callee, replacements)) if _find_callees(callee) & replacements.keys() else value

    copy = _copy_function(cast(FunctionType, function))
    _convert_references(copy, convert)
    return cast(F, copy)


def compile_checked[F: Callable[..., Any]](function: F) -> F:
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
            compiled[value] = numba.njit(copy, forceinline=True, boundscheck=True, **_OPTIONS)
            _convert_references(copy, convert)
        return compiled[value]

    return convert(function)


def _find_callees(function: FunctionType) -> set[FunctionType]:
    callees, pending = set(), [function]
    while pending:
        for value in iter_referenced_values(pending.pop()):
            if isinstance(callee := getattr(value, "py_func", value), FunctionType) and callee not in callees:
                callees.add(callee)
                pending.append(callee)
    return callees


def _copy_function(function: FunctionType, module: str | None = None) -> FunctionType:
    namespace = function.__globals__ | ({"__name__": module} if module else {})
    closure = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, namespace, None, function.__defaults__, closure, function.__kwdefaults__)


def _convert_references(function: FunctionType, convert: Callable[[Any], Any]) -> None:
    namespace = function.__globals__
    for name in {reference[1] for reference in get_references(function.__code__)} & namespace.keys():
        namespace[name] = convert(namespace[name])
    for cell in function.__closure__ or ():
        cell.cell_contents = convert(cell.cell_contents)
