"""The disk cache of kernels, keyed by everything that Numba compiles into them.

Numba's own key misses a change to a callee or to a constant. A kernel that refers to any value outside the
allowlist of `_serialize` is compiled in each process.
"""

import builtins
import cmath
import contextlib
import dis
import enum
import functools
import hashlib
import math
import operator
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, registry
from numba.core.typing.templates import builtin_registry

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_LIBRARIES = (builtins, cmath, math, operator, np, numba)  # Numba implements these, and its key has its version
_SCALAR_TYPES = {int, float, complex, str, bytes, bool, type(None)}
_get_code_fields = operator.attrgetter(
    *(f"co_{name}" for name in ("code", "consts", "names", "varnames", "freevars", "exceptiontable", "flags")),
    *("co_argcount", "co_kwonlyargcount"),
)

# A callee keeps the constants that it was first compiled with, so its digest must not have changed since.
_FIRST_DIGESTS: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


class KernelCache(caching.NullCache):
    """Stores each compilation in its own file. Any failure, such as a full disk, only costs a compilation."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._file_cache = caching.NullCache()
        with contextlib.suppress(Exception):
            target = (str(signature), context.codegen().magic_tuple(), np.__version__, numba.config.BOUNDSCHECK)
            key = hashlib.sha256(_hash_function(self._function, {}) + repr(target).encode()).hexdigest()
            # Numba names both the cache files and the compiled symbols after the function.
            self._function.__qualname__ = f"{self._function.__name__}_{key[:16]}"
            self._file_cache = caching.FunctionCache(self._function)
            return self._file_cache.load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            self._file_cache.save_overload(signature, result)


@functools.lru_cache(maxsize=1024)
def get_references(code: CodeType) -> list[list[str]]:
    """Return the opcode, the name and the chain of attributes of each global or closure variable in `code`."""
    references: list[list[str]] = []
    chain: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            references.append(chain := [instruction.opname, instruction.argval])
        elif instruction.opname == "LOAD_ATTR":
            chain.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            chain = []
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return sum(map(get_references, nested), references)


def iter_referenced_values(function: FunctionType) -> Iterator[Any]:
    """Yield the globals, closure variables and module attributes that `function` reads."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for opcode, name, *attributes in get_references(function.__code__):
        if name in (cells if opcode == "LOAD_DEREF" else function.__globals__):
            value = cells[name].cell_contents if opcode == "LOAD_DEREF" else function.__globals__[name]
            while isinstance(value, ModuleType) and attributes:
                value = getattr(value, attributes.pop(0), None)
            yield value


def _hash_function(function: FunctionType, digests: dict[Any, bytes]) -> bytes:
    if not _is_internal(function.__code__.co_filename) and _has_external_overloads():
        raise TypeError(f"{function} may call an overload that no name in it refers to")
    defaults = (function.__defaults__, *(function.__kwdefaults__ or {}).items())
    parts = (function.__module__, function.__code__, defaults, *iter_referenced_values(function))
    return hashlib.sha256(_serialize(parts, digests)).digest()


def _hash_callee(callee: Any, digests: dict[Any, bytes]) -> bytes:
    has_own_compiler = callee._compiler.pipeline_class is not compiler.Compiler
    if not callee._can_compile or callee.locals or callee.stats.cache_path or has_own_compiler:
        raise TypeError(f"{callee} has a signature, typed locals, a cache or a pipeline of its own")
    digest = _hash_function(callee.py_func, digests) + _serialize(tuple(callee.targetoptions.items()), digests)
    if not callee.signatures or _is_internal(callee.py_func.__code__.co_filename):
        _FIRST_DIGESTS.setdefault(callee, digest)
    if _FIRST_DIGESTS.get(callee) != digest:
        raise TypeError(f"{callee} may have been compiled with other constants")
    return digest


def _serialize(value: Any, digests: dict[Any, bytes]) -> bytes:
    """Return bytes that determine what Numba compiles for `value`, or raise TypeError."""
    parts: tuple[Any, ...]
    if type(value) in _SCALAR_TYPES or isinstance(value, np.dtype | numba.types.Number | numba.types.Boolean):
        return repr(value).encode()
    if type(value) is registry.CPUDispatcher:
        return digests.get(value) or digests.setdefault(value, _hash_callee(value, digests))
    if isinstance(value, enum.Enum):
        parts = (type(value), value.name)
    elif isinstance(value, enum.EnumType):
        members: Any = value.__members__
        parts = (issubclass(value, int), *((name, member.value) for name, member in members.items()))
    elif isinstance(value, tuple):
        parts = (getattr(value, "_fields", None), *value) if type(value) is not tuple else value
    elif isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        parts = (value._fields, value.__new__.__defaults__)
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        parts = (value.dtype, value.shape, value.strides, hashlib.sha256(value.tobytes()).digest())
    elif isinstance(value, slice | frozenset):  # constants of the bytecode
        parts = (value.start, value.stop, value.step) if isinstance(value, slice) else tuple(sorted(value))
    elif isinstance(value, CodeType):
        parts = _get_code_fields(value)
    elif isinstance(value, FunctionType) and _is_internal(value.__code__.co_filename):
        # This is a stub of numba.extending.overload, whose implementation is elsewhere in its file.
        parts = (value.__qualname__, Path(value.__code__.co_filename).read_bytes())
        parts += tuple(cell.cell_contents for cell in value.__closure__ or ())
    else:
        name = getattr(value, "__name__", "") if callable(value) else ""
        if not (
            parts := tuple(f"{module.__name__}.{name}" for module in _LIBRARIES if vars(module).get(name) is value)
        ):
            raise TypeError(f"the cache key cannot cover {value!r}")
    return b"%b(%b)" % (type(value).__name__.encode(), b",".join(_serialize(part, digests) for part in parts))


@functools.cache
def _is_internal(filename: str) -> bool:
    return Path(filename).is_relative_to(_PACKAGE_DIRECTORY)


def _has_external_overloads() -> bool:
    templates = (*builtin_registry.functions, *builtin_registry.attributes)
    modules = {template._overload_func.__module__ for template in templates if hasattr(template, "_overload_func")}
    return any(not module.startswith(("numba.", "flappy_gym.")) for module in modules - {None})
