"""Helpers that tests of both packages use."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import flappy_gym

ROOT = Path(__file__).parent.parent
IDS = [f"{game}{kind}-v0" for game in flappy_gym.GAMES for kind in ("Pixels", "State")]


def load_traces(game):
    """Episodes recorded from real PLE. FLAPPY_GYM_TRACES names a directory of other recordings."""
    directory = Path(os.environ.get("FLAPPY_GYM_TRACES", ROOT / "tests/traces"))
    with gzip.open(directory / f"{game.lower()}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def sample_actions(seed, *shape):
    """Random actions with a flap probability that keeps an episode going for a while."""
    return (np.random.default_rng(seed).random(shape) < 0.09).astype(np.int64)


def collect_rollout(env, actions, seed=None):
    """Everything that a single env returns, with a reset after each episode."""
    results = [] if seed is None else [env.reset(seed=seed)]
    for action in actions:
        results.append(result := env.step(action))
        if result[2] or result[3]:
            results.append(env.reset())
    return results


def assert_same(actual, expected):
    """Assert equal types, shapes, dtypes and values, recursively."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, list | tuple) or getattr(expected, "dtype", None) == np.dtype(object):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert actual.dtype == expected.dtype
        assert np.array_equal(actual, expected)
    else:
        assert actual == expected


def assert_vector_envs_agree(actual, expected, actions):
    """Step both, resetting done envs by mask if autoreset is disabled. At least one episode must end."""
    assert actual.observation_space == expected.observation_space
    assert_same(actual.reset(seed=3), expected.reset(seed=3))
    episode_count = 0
    for action in actions:
        assert_same(result := actual.step(action), expected.step(action))
        done = result[2] | result[3]
        episode_count += done.sum()
        if done.any() and actual.metadata["autoreset_mode"] is gym.vector.AutoresetMode.DISABLED:
            assert_same(*(envs.reset(options={"reset_mask": done.copy()}) for envs in (actual, expected)))
    assert episode_count


def make_sync_env(make, num_envs, mode):
    return gym.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


def run_python(*arguments, check=True, **kwargs):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **kwargs)
    assert not check or process.returncode == 0, process.stderr
    return process
