"""The measurement methods of benchmarks/."""

import importlib
import sys

import numpy as np
import pytest
from helpers import ROOT


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
def test_peak_memory_is_that_of_the_command(import_benchmark):
    measure_python = import_benchmark("commands").measure_python
    np.ones(200_000_000, np.uint8)  # raises this process's peak, which a direct child would inherit
    assert measure_python("-c", "pass")[1] < 50e6
    assert 100e6 < measure_python("-c", "b'x' * 100_000_000")[1] < 150e6
    script = (
        "import concurrent.futures as f; f.ProcessPoolExecutor(1).submit(exec, 'bytearray(1) * 10**8').result()"
    )
    assert 100e6 < measure_python("-c", script)[1] < 150e6


def test_throughput_is_the_median_of_alternating_rounds(import_benchmark, monkeypatch):
    timing, calls = import_benchmark("timing"), []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: len(calls))

    def make_step_fn(name, step_counts):
        return lambda: calls.append(name) or step_counts.pop(0)

    step_fns = [make_step_fn("a", [0, 9, 10, 11, 1000, 1]), make_step_fn("b", [0, 5, 5, 5, 5, 5])]
    assert timing.measure_throughput(step_fns, round_seconds=1, round_count=5) == [(10, 0.2), (5, 0)]
    assert calls == ["a", "b"] * 6
