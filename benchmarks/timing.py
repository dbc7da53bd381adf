"""Throughput measurement and Markdown output for the benchmark scripts.

A step function advances an env by a few steps and returns their number, summed over a batch.
"""

import argparse
import itertools
import time
from typing import NamedTuple

import numpy as np

ROUND_COUNT = 7
FLAP_PROBABILITY = 0.09  # episodes then last a few seconds, so resets are part of the cost
WARM_UP_STEPS = 200  # the envs of a batch start in the same phase of an episode, which is not the steady state
PAGE_SIZE = 4096


class Throughput(NamedTuple):
    rate: float  # the median of the rounds, per second
    spread: float  # their interquartile range, as a fraction of the median


def measure_throughput(step_fns, round_seconds, round_count=ROUND_COUNT):
    """Return a Throughput for each step function. Their rounds alternate, so a change in load affects all alike."""

    def run_round(step_fn):
        step_count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < round_seconds:
            step_count += step_fn()
        return step_count / elapsed

    for step_fn in step_fns:
        step_fn()
    rates = [[run_round(step_fn) for step_fn in step_fns] for _ in range(round_count)]
    quartiles = np.percentile(rates, (25, 50, 75), axis=0).T
    return [Throughput(median, (upper - lower) / median) for lower, median, upper in quartiles]


def sample_actions(*shape):
    return (np.random.default_rng(0).random(shape) < FLAP_PROBABILITY).astype(np.int64)


def make_single_step_fn(env):
    env.reset(seed=0)
    chunks = itertools.cycle(sample_actions(100, 50).tolist())

    def step_fn():
        for action in (chunk := next(chunks)):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(chunk)

    return step_fn


def make_vector_step_fn(envs):
    """Accept a Gymnasium VectorEnv or an SB3 VecEnv."""
    envs.reset()
    actions = itertools.cycle(sample_actions(199, envs.num_envs))

    def step_fn():
        envs.step(next(actions))
        return envs.num_envs

    for _ in range(WARM_UP_STEPS):
        step_fn()
    return step_fn


def make_copy_step_fn(shape, env_count):
    """Copy a uint8 array with no allocation, at the fastest of 16 alignments.

    Some CPUs copy ten times more slowly when the destination lies just past the source, modulo the page size.
    """
    source = np.ones(shape, np.uint8).ravel()
    buffer = np.ones(source.size + 2 * PAGE_SIZE, np.uint8)
    aligned_start = (source.ctypes.data - buffer.ctypes.data) % PAGE_SIZE

    def make_candidate(offset):
        destination = buffer[aligned_start + offset :][: source.size]

        def step_fn():
            for _ in range(10):
                np.copyto(destination, source)
            return 10 * env_count

        return step_fn

    candidates = [make_candidate(offset) for offset in range(0, PAGE_SIZE, PAGE_SIZE // 16)]
    return candidates[np.argmax([result.rate for result in measure_throughput(candidates, 0.01, 3)])]


def parse_name_filter(description):
    """Parse the command line, and return a predicate that selects rows by name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("filters", nargs="*", metavar="TEXT", help="measure only the rows that contain any TEXT")
    filters = [text.lower() for text in parser.parse_args().filters]
    return lambda name: not filters or any(text in name.lower() for text in filters)


def format_rate(rate):
    return f"{rate / 1e6:.3g}M" if rate >= 999_500 else f"{rate / 1e3:.3g}k" if rate >= 999.5 else f"{rate:.3g}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
