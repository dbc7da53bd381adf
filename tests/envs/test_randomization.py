"""Sticky actions, and options drawn from a range."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import assert_same, assert_vector_envs_agree, collect_rollout, make_sync_env, sample_actions

ENV_ID, GAPS = "FlappyBirdState-v0", range(90, 151)


def compute_gaps(states):
    return (states[..., 4] - states[..., 3]).astype(int).tolist()


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_vector_env_equals_sync_vector_env(mode):
    kwargs = {"pipe_gap": GAPS, "repeat_action_probability": 0.25, "frame_skip": 2}
    expected = make_sync_env(functools.partial(gym.make, ENV_ID, **kwargs), 3, mode)
    actual = gym.make_vec(ENV_ID, 3, autoreset_mode=mode, **kwargs)
    assert_vector_envs_agree(actual, expected, sample_actions(0, 150, 3))


@pytest.mark.parametrize("gaps", [GAPS, range(200, 99, -50)])
def test_each_gap_of_a_range_is_equally_likely(gaps):
    drawn = compute_gaps(gym.make_vec(ENV_ID, 400 * len(gaps), pipe_gap=gaps).reset(seed=0)[0])
    assert set(drawn) == set(gaps)
    assert all(320 < drawn.count(gap) < 480 for gap in gaps)


def test_the_course_fixes_the_gap():
    env, actions = gym.make(ENV_ID, pipe_gap=GAPS, course=7), sample_actions(0, 100)
    gap = compute_gaps(env.reset(seed=5)[0])
    expected = collect_rollout(gym.make(ENV_ID, pipe_gap=gap, course=7), actions, seed=0)
    assert_same(collect_rollout(env, actions, seed=0), expected)
    assert compute_gaps(gym.make(ENV_ID).reset(options={"course": 7, "pipe_gap": GAPS})[0]) == gap


def test_a_range_is_assignable():
    envs, expected = gym.make_vec(ENV_ID, 3), gym.make_vec(ENV_ID, 3, pipe_gap=GAPS)
    envs.set_attr("pipe_gap", GAPS)
    assert envs.pipe_gap == GAPS
    assert_same(envs.reset(seed=0), expected.reset(seed=0))
    envs.set_attr("pipe_gap", [100, GAPS, 120])
    assert envs.get_attr("pipe_gap") == (100, GAPS, 120)
    assert compute_gaps(envs.reset(options={"pipe_gap": range(60, 63)})[0]) == [60, 61, 62]


@pytest.mark.parametrize(
    "kwargs",
    [
        {"pipe_gap": range(90, 400)},
        {"pipe_gap": range(90, 90)},
        {"width": range(288, 289)},
        {"repeat_action_probability": 1.5},
        {"repeat_action_probability": float("nan")},
    ],
)
def test_an_invalid_value_raises(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        gym.make(ENV_ID, **kwargs)


@pytest.mark.parametrize("probability", [0, 0.25, 1])
def test_a_step_repeats_the_executed_action_with_the_given_probability(probability):
    envs = gym.make_vec("PixelcopterState-v0", 10_000, repeat_action_probability=probability)
    velocities = [envs.reset(seed=0)[0][:, 1], *(envs.step(np.ones(10_000, int))[0][:, 1] for _ in range(2))]
    has_fallen = np.diff(velocities, axis=0) > 0
    assert has_fallen.mean(1) == pytest.approx([probability, probability**2], abs=0.015)


def test_the_seed_fixes_sticky_actions_and_episodes_of_one_course_differ():
    env = gym.make("PixelcopterState-v0", course=0, repeat_action_probability=0.5)

    def play_episode(seed):
        env.reset(seed=seed)
        return [env.step(step == 1)[0][0] for step in range(4)]

    episodes = [play_episode(0 if index == 0 else None) for index in range(8)]
    assert len(set(map(tuple, episodes))) > 2
    assert [play_episode(0 if index == 0 else None) for index in range(8)] == episodes


def test_a_snapshot_and_a_copy_hold_the_gaps_and_the_sticky_actions():
    envs, restored = (gym.make_vec(ENV_ID, 3, pipe_gap=GAPS, repeat_action_probability=0.5) for _ in range(2))
    envs.reset(seed=0)
    envs.step([1, 1, 1])
    restored.restore(envs.snapshot())
    copied = copy.deepcopy(envs)
    for actions in sample_actions(0, 150, 3):
        assert_same(restored.step(actions), expected := envs.step(actions))
        assert_same(copied.step(actions), expected)
    with pytest.raises(ValueError, match=r"repeat_action_probability=0\.5, expected 0"):
        gym.make_vec(ENV_ID, 3, pipe_gap=GAPS).restore(envs.snapshot())
