"""The disk cache of kernels never returns code that differs from the source."""

import errno
import sys
import types

import numba
import pytest
from numba.core import caching
from numba.core.typing.templates import builtin_registry

from flappy_gym.kernels.jit import compile_checked, kernel, substitute

HEADER = """
import enum, math, types, typing
import numba, numpy as np
from numba.extending import overload_method
constants = types.ModuleType("constants")
"""

# A source, two versions of a part of it that give different results, and whether the kernel is cached.
EDITS = {
    "constant": ("LIMIT = {}\ndef rule(x): return math.floor(np.sqrt(x * LIMIT))", "1", "3", True),
    "module attribute": ("constants.N = {}\ndef rule(x): return constants.N", "1", "2", True),
    "array": ("TABLE = np.arange(5) * {}\ndef rule(x): return TABLE[x]", "1", "2", True),
    "default": ("def f(x, y={}): return y\ndef rule(x): return f(x)", "1", "2", True),
    "swapped names": ("def f({}\ndef rule(x): return f(a=x, b=0)", "a, b): return a", "b, a): return b", True),
    "njit helper": ("@numba.njit\ndef f(x): return x + {}\ndef rule(x): return f(x)", "1", "2", True),
    "enum alias": (
        "class E(enum.IntEnum):\n A = 1\n B = 2\n C = {}\ndef rule(x): return E.C.value",
        "1",
        "2",
        True,
    ),
    "field default": (
        "class T(typing.NamedTuple):\n a: int = {}\nt = T()\ndef rule(x): return t.a",
        "1",
        "2",
        True,
    ),
    "vectorize": ("@numba.vectorize\ndef f(x): return x + {}\ndef rule(x): return f(x)", "1", "2", False),
    "cfunc": ("@numba.cfunc('i8(i8)')\ndef f(x): return x + {}\ndef rule(x): return f(x)", "1", "2", False),
    "signature": ("@numba.njit('{}(i8)')\ndef f(x): return x / 2\ndef rule(x): return f(x)", "i8", "f8", False),
    "locals": (
        "@numba.njit(locals=dict(y=numba.{}))\ndef f(x):\n y = x * 100\n return y\ndef rule(x): return f(x)",
        "i1",
        "i8",
        False,
    ),
    "module alias": ("constants.N = {}\ndef rule(x):\n m = constants\n return m.N", "1", "2", False),
    "compiled before an assignment": (
        "N = {}\n@numba.njit\ndef f(x): return N\nf(3)\nN = 0\ndef rule(x): return f(x)",
        "1",
        "2",
        False,
    ),
}


def rule(x):
    raise NotImplementedError


def call_rule(x):
    return rule(x)


@pytest.fixture
def compile_source(monkeypatch, tmp_path):
    """Compile a plugin's source into a new kernel, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compile_source(source):
        module = types.ModuleType("plugin")
        monkeypatch.setitem(sys.modules, "plugin", module)
        exec(HEADER + source, vars(module))
        return kernel(substitute(call_rule, {rule: compile_checked(module.rule)}))

    return compile_source


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_takes_effect(compile_source, name):
    source, before, after, is_cached = EDITS[name]
    kernels, results = [], []
    for version in (before, after, after):
        kernels.append(compile_source(source.format(version)))
        results.append(kernels[-1](3))
    assert results[0] != results[1] == results[2]
    assert [bool(compiled.stats.cache_hits) for compiled in kernels] == [False, False, is_cached]


def test_an_overloaded_method_is_not_cached(compile_source, tmp_path):
    source = (
        "overload_method(numba.types.Integer, 'twice')(lambda x: lambda x: 2 * x)\ndef rule(x): return x.twice()"
    )
    assert compile_source(source)(3) == 6
    template = next(
        template for template in builtin_registry.attributes if getattr(template, "_attr", "") == "twice"
    )
    template._overload_func.__module__ = "numba.test"  # Numba cannot unregister it, and other tests need the cache
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_full_disk_runs_uncached(compile_source, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", fail)
    assert compile_source("def rule(x): return x + 1")(3) == 4


def test_a_truncated_file_is_not_loaded(compile_source, tmp_path):
    compile_source("def rule(x): return x + 1")(3)
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(path.read_bytes()[:100])
    assert compile_source("def rule(x): return x + 1")(3) == 4
