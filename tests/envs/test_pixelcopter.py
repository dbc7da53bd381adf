"""Pixelcopter's width, height and fps."""

import hashlib
import importlib.util
import itertools

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same, load_traces
from hypothesis import example, given
from hypothesis import strategies as st

from flappy_gym.heuristics import Adviser

# Widths at which sections of the cave leave a gap or overlap, screens that are not square, and the limits.
OPTIONS = [
    {"width": width, "height": height, "fps": fps}
    for width, height, fps in [
        (49, 49, 15),
        (57, 95, 30),
        (180, 131, 60),
        (800, 48, 15),
        (48, 800, 150),
        (800, 800, 30),
    ]
]
parametrize_options = pytest.mark.parametrize(
    "options", OPTIONS, ids=lambda options: "-".join(map(str, options.values()))
)


@pytest.mark.parametrize("vector", [False, True])
def test_recorded_episodes_replay(vector):
    for trace in load_traces("pixelcopter-sizes"):
        kwargs = {"course": trace["course"], **trace["settings"]}
        env = (
            gym.make_vec("PixelcopterPixels-v0", 2, **kwargs)
            if vector
            else gym.make("PixelcopterPixels-v0", **kwargs)
        )
        row = 1 if vector else ...

        def get_state(env=env, row=row):
            return [np.asarray(value)[row] for value in env.unwrapped.get_game_state().values()]

        env.reset()
        states, steps = [get_state()], []
        for action in map(int, trace["actions"]):
            frame, reward, terminated = (
                np.asarray(x)[row] for x in env.step([0, action] if vector else action)[:3]
            )
            states.append(get_state())
            steps.append((hashlib.sha256(frame.tobytes()).hexdigest()[:8], reward.item(), terminated.item()))
        np.testing.assert_allclose(states, trace["states"], rtol=0, atol=1e-6)
        terminations = [False] * (len(steps) - 1) + [trace["terminated"]]
        assert steps == list(zip(trace["frames"], trace["rewards"], terminations, strict=True))


@pytest.mark.skipif(not importlib.util.find_spec("ple"), reason="PLE is not installed")
@given(width=st.integers(48, 130) | st.integers(48, 800), height=st.integers(48, 800), fps=st.integers(15, 150))
@example(width=49, height=49, fps=15)  # the longest section
@example(width=57, height=100, fps=15)  # slabs leave two at a time, and out of order
@example(width=48, height=192, fps=30)  # a block's x and y have the same lower bound
@example(width=800, height=48, fps=15)  # PLE has no state after some crashes
def test_engines_agree_at_any_size_and_rate(width, height, fps):
    actual, expected = (
        gym.make("PixelcopterState-v0", engine=engine, render_mode="rgb_array", width=width, height=height, fps=fps)
        for engine in ("native", "ple")
    )
    assert_same(actual.reset(seed=width), expected.reset(seed=width))
    steer, rng = Adviser(actual, "steer"), np.random.default_rng(height)
    for step in range(500):
        action = int(steer()[0] or step > 440 or rng.random() < 0.005)
        assert_same(result := actual.step(action), expected.step(action))
        assert actual.unwrapped.get_game_state() == expected.unwrapped.get_game_state()
        if step % 25 == 0 or result[2]:
            assert_same(actual.render(), expected.render())
        if result[2]:
            assert_same(actual.reset(), expected.reset())


@parametrize_options
def test_states_stay_in_observation_space(options):
    envs = gym.make_vec("PixelcopterState-v0", 256, **options)
    rng, flap_probabilities = np.random.default_rng(0), np.linspace(0, 1, 256) ** 3
    assert envs.reset(seed=0)[0] in envs.observation_space
    for step in range(600):
        # Falling to the floor and then climbing gives the highest speeds.
        actions = rng.random(256) < np.roll(flap_probabilities, 37 * (step // 20))
        assert envs.step(actions)[0] in envs.observation_space


def test_default_observation_space_is_unchanged():
    """Saved models scale their inputs by these bounds."""
    space = gym.make("PixelcopterState-v0").observation_space
    assert space.low.tolist() == [-1, -7, -19, -15, 0, 12, 21]
    assert space.high.tolist() == [45, 3, 39, 43, 55, 35, 44]


@parametrize_options
def test_named_pipelines_show_the_copter(options):
    envs = gym.make_vec("PixelcopterPixels-v0", 8, preprocess="dqn", **options)
    assert all(48 <= side < 96 for side in envs.single_observation_space.shape[1:])
    assert (envs.reset(seed=0)[0] == 255).any((1, 2, 3)).all()
    env = gym.make("PixelcopterPixels-v0", preprocess="difference", **options)
    env.reset(seed=0)
    assert any(env.step(0)[0].any() for _ in range(10))


@pytest.mark.parametrize(("heuristic", "env_count", "min_score"), [("steer", 64, 2), ("planner", 2, 9)])
@pytest.mark.parametrize(
    ("width", "height", "fps"), [(100, 100, 30), (256, 256, 15), (200, 200, 150), (120, 400, 60)]
)
def test_heuristics_pass_blocks(width, height, fps, heuristic, env_count, min_score):
    envs = gym.make_vec("PixelcopterState-v0", env_count, width=width, height=height, fps=fps)
    envs.reset(options={"course": list(range(env_count))})
    adviser, scores, is_active = Adviser(envs, heuristic), np.zeros(env_count), np.ones(env_count, bool)
    for _ in range(25 * fps):  # about 11 blocks
        _, _, terminated, _, info = envs.step(adviser())
        scores[is_active] = info["score"][is_active]
        is_active &= ~terminated
    assert scores.mean() >= min_score


@pytest.mark.parametrize(
    ("name", "value"), [*itertools.product(("width", "height"), (47, 801, 100.5)), ("fps", 14), ("fps", 151)]
)
def test_option_out_of_range_is_rejected(name, value):
    with pytest.raises(ValueError, match=f"{name} must be an integer from .*, not {value}"):
        gym.make("PixelcopterState-v0", **{name: value})


def test_render_fps_follows_fps():
    assert gym.make("PixelcopterState-v0", fps=60, frame_skip=4).metadata["render_fps"] == 15


def test_snapshot_restores_at_a_custom_size():
    original, restored = (gym.make_vec("PixelcopterState-v0", 4, width=57, height=300, fps=20) for _ in range(2))
    original.reset(seed=0)
    steer = Adviser(original, "steer")
    for step in range(400):
        if step % 50 == 0:
            restored.restore(original.snapshot())
        actions = steer()
        assert_same(restored.step(actions), original.step(actions))


@pytest.mark.parametrize(("field", "value"), [("slabs", 63), ("blocks", 3), ("y", np.nan), ("slab_x", 1e300)])
def test_corrupt_snapshot_is_rejected(field, value):
    envs = gym.make_vec("PixelcopterState-v0", 2)
    envs.reset(seed=0)
    snapshot = envs.snapshot()
    snapshot[field][1] = value
    with pytest.raises(ValueError, match=r"invalid Pixelcopter state in envs \[1\]"):
        envs.restore(snapshot)
