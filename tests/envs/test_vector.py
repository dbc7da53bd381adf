"""The native vector env."""

import copy
import functools
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from helpers import assert_same, assert_vector_envs_agree, make_sync_env, sample_actions

from flappy_gym import resources, wrappers
from flappy_gym.heuristics import Adviser
from flappy_gym.kernels import parallel
from flappy_gym.vector import GameVectorEnv


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("FlappyBirdState-v0", {"pipe_gap": 200, "frame_skip": 2, "rewards": {"tick": 0.1}}),
        ("FlappyBirdPixels-v0", {"preprocess": "difference", "theme": "varied"}),
        ("PixelcopterState-v0", {"course": [4, 9, 1]}),
        ("PixelcopterPixels-v0", {"preprocess": "dqn"}),
    ],
)
def test_vector_env_equals_sync_vector_env(env_id, kwargs, mode):
    kwargs = kwargs | {"max_episode_steps": 45}
    actual = gym.make_vec(env_id, 5, autoreset_mode=mode, **kwargs)
    assert actual.metadata["autoreset_mode"] is actual.autoreset_mode is mode
    assert_vector_envs_agree(
        actual, make_sync_env(lambda: gym.make(env_id, **kwargs), 5, mode), sample_actions(0, 200, 5)
    )


def test_a_list_seeds_each_env():
    actual, expected = (gym.make_vec("FlappyBirdState-v0", 3, mode) for mode in (None, "sync"))
    for seed in ([7, 7, 2**70], [None, 1, None]):
        assert_same(actual.reset(seed=seed), expected.reset(seed=seed))


def test_results_are_newly_allocated():
    envs = gym.make_vec("PixelcopterPixels-v0", 3, preprocess="dqn")
    retained_bytes = [envs.reset(seed=0), envs.step([0, 1, 0])]
    copies = copy.deepcopy(retained_bytes)
    for actions in sample_actions(0, 50, 3):
        envs.step(actions)
    assert_same(retained_bytes, copies)


@pytest.mark.parametrize("actions", [[0, 7], [0, -1], [0.7, 0], [np.nan, 0], [0], [[0], [1]], 1, ["0", "1"]])
def test_invalid_actions_keep_state(actions):
    envs, reference = (gym.make_vec("FlappyBirdState-v0", 2, course=0) for _ in range(2))
    envs.reset()
    reference.reset()
    with pytest.raises(ValueError, match="0 or 1"):
        envs.step(actions)
    assert_same(envs.step([False, True]), reference.step([0, 1]))


def test_disabled_autoreset_requires_reset():
    envs = gym.make_vec("FlappyBirdState-v0", 2, autoreset_mode="Disabled", max_episode_steps=1)
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])
    envs.reset()
    envs.step([0, 0])
    envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ResetNeeded, match=r"envs \[1\] are done"):
        envs.step([0, 0])


@pytest.mark.parametrize(("limit", "expected_steps"), [(-1, []), (None, [10_000])])
def test_only_a_limit_of_minus_one_never_truncates(limit, expected_steps):
    envs = gym.make_vec("FlappyBirdState-v0", 1, max_episode_steps=limit, course=0, disable_env_checker=True)
    envs.reset()
    planner = Adviser(envs, "planner")
    results = [envs.step(planner()) for _ in range(10_050)]
    assert not any(result[2] for result in results)
    assert [step for step, result in enumerate(results, 1) if result[3]] == expected_steps


@pytest.mark.parametrize("env_id", ["FlappyBirdState-v0", "PixelcopterPixels-v0"])
def test_step_and_reset_equals_same_step_mode(env_id):
    kwargs = {"preprocess": "dqn"} if "Pixels" in env_id else {}
    actual, expected = (gym.make_vec(env_id, 4, autoreset_mode=mode, **kwargs) for mode in ("Disabled", "SameStep"))
    assert_same(actual.reset(seed=0), expected.reset(seed=0))
    episode_count = 0
    for actions in sample_actions(0, 150, 4):
        observations, result, indices, final_observations = actual.step_and_reset(actions)
        *arrays, info = expected.step(actions)
        assert_same([observations, result.rewards, result.terminated, result.truncated], arrays)
        assert len(final_observations) == len(indices)
        if len(indices):
            assert_same(final_observations, np.stack(info["final_obs"][indices]))
            assert_same(result.courses[indices], info["final_info"]["course"][indices])
        episode_count += len(indices)
    assert episode_count


def test_step_some_equals_step():
    some, all_envs = (gym.make_vec("FlappyBirdPixels-v0", 4, preprocess="dqn") for _ in range(2))
    some.reset(seed=0)
    all_envs.reset(seed=0)
    for actions in sample_actions(0, 10, 4):
        assert_same(some.step_some([1, 3], actions[1::2])[0], all_envs.step(actions)[0][1::2])
    for envs in ([3, 1], [1, 1], [0, 4], [-1, 0]):
        with pytest.raises(ValueError, match="strictly increasing"):
            some.step_some(envs, [0, 0])


def test_oversized_batch_raises_memory_error():
    with pytest.raises(MemoryError, match=r"10,000,000 envs needs [\d,.]+ GB"):
        gym.make_vec("FlappyBirdPixels-v0", 10_000_000)
    with pytest.raises(MemoryError, match=r"100,000 envs with Resize\(height=4096, width=4096\) needs [\d,.]+ GB"):
        wrappers.Resize(gym.make_vec("PixelcopterPixels-v0", 100_000), 4096, 4096)


def test_a_batched_space_samples_as_gymnasiums_does():
    actual, expected = (gym.make_vec("FlappyBirdState-v0", 3, mode).observation_space for mode in (None, "sync"))
    assert actual.seed(0) == expected.seed(0)
    assert_same(sample := actual.sample(), expected.sample())
    assert sample in actual
    assert sample[:2] not in actual


@pytest.mark.parametrize("steps", ["dqn", "Resize(60, 40), Subsample(2), Grayscale()", "difference"])
def test_threads_change_nothing_and_none_outlives_a_step(steps, monkeypatch):
    def collect_results():
        envs = gym.make_vec("FlappyBirdPixels-v0", 7, preprocess=steps, autoreset_mode="SameStep")
        return [envs.reset(seed=0), *map(envs.step, sample_actions(0, 80, 7))]

    expected, previous_threads, worker_ids = collect_results(), threading.enumerate(), set()
    monkeypatch.setattr(parallel, "BYTES_PER_THREAD", 1000)
    monkeypatch.setattr(parallel, "get_cpu_count", lambda: 3)
    pool_class = functools.partial(ThreadPoolExecutor, initializer=lambda: worker_ids.add(threading.get_ident()))
    monkeypatch.setattr(parallel, "ThreadPoolExecutor", pool_class)
    assert_same(collect_results(), expected)
    assert worker_ids - {threading.get_ident()}
    assert threading.enumerate() == previous_threads


def test_oversized_observation_raises_before_allocating(monkeypatch):
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 64 * 2**30)
    tracemalloc.start()
    with pytest.raises(MemoryError, match=r"Stack\(frames=256\) needs"):
        gym.make("PixelcopterPixels-v0", preprocess="Resize(4096, 4096), Stack(256)")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**30


def test_ten_million_steps_leave_memory_flat():
    envs, actions = gym.make_vec("FlappyBirdState-v0", 4096), sample_actions(0, 4096)
    envs.reset(seed=0)
    envs.step(actions)
    tracemalloc.start()
    for _ in range(2500):
        envs.step(actions)
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 50_000


def test_an_env_whose_constructor_raised_can_be_closed():
    """Gymnasium 1.2 closes a vector env when it is garbage collected."""
    envs = GameVectorEnv.__new__(GameVectorEnv)
    with pytest.raises(ValueError, match="num_envs"):
        envs.__init__("FlappyBird", False, 0)
    envs.close()
    assert envs.closed
