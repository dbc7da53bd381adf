"""Envs and wrappers survive `spec.to_json()`, `EnvSpec.from_json` and `gym.make`."""

import dataclasses
import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from helpers import assert_same, collect_rollout, run_python, sample_actions

from flappy_gym import preprocess, wrappers
from flappy_gym.games import Palette, get_game

PALETTE = Palette(foreground=(0xFFFFFF,), min_red_minus_blue=np.int64(200))


class Scale(preprocess.Step):
    def __init__(self, percent):
        self.factor, self.axes, self.offsets = np.float32(percent / 100), (1, 2), np.arange(3, dtype=np.uint8)

    def __call__(self, frames):
        return (frames + self.offsets).max(self.axes) * self.factor


def advise_climb(state):
    return state[1] > 0


def create_local_step():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Add(preprocess.Step):
        value: int

        def __call__(self, frames):
            return frames + self.value

    return Add(3)


def assert_survives_json(env):
    spec = EnvSpec.from_json(env.spec.to_json())
    restored = gym.make(spec)
    assert spec == env.spec == restored.spec
    assert restored.observation_space == env.observation_space
    assert_same(*(collect_rollout(target, sample_actions(0, 80), seed=0) for target in (restored, env)))


@pytest.mark.parametrize(
    "kwargs",
    [
        {"course": range(200)},
        {"course": range(2**63 - 1, 0, -3)},
        {"course": {9, 2, 700}},
        {"course": np.array([5, 1, 7])},
        {"course": {3: 0, 1: 0}.keys()},
        {"course": np.int64(3), "frame_skip": np.int32(2), "width": np.array(60)},
        {"rewards": types.MappingProxyType({"loss": np.float32(-2)})},
        {"preprocess": [preprocess.Grayscale(), preprocess.Stack(4)]},
        {"preprocess": (preprocess.Crop(np.int64(2)), preprocess.Binarise(9, palette=PALETTE))},
        {"preprocess": [Scale(50)]},
        {"preprocess": [create_local_step()]},
        {"game": get_game("Pixelcopter")},
        {"game": dataclasses.replace(get_game("Pixelcopter"), name="Unregistered")},
    ],
)
def test_each_keyword_survives_json(kwargs):
    assert_survives_json(gym.make("PixelcopterPixels-v0", **kwargs))
    envs = gym.make_vec("PixelcopterPixels-v0", np.int64(2), autoreset_mode=AutoresetMode.SAME_STEP, **kwargs)
    restored = gym.make_vec(EnvSpec.from_json(envs.spec.to_json()))
    assert restored.autoreset_mode is AutoresetMode.SAME_STEP
    assert_same(restored.reset(seed=0), envs.reset(seed=0))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.Preprocess(env, preprocess.Grayscale()),
        lambda env: wrappers.Preprocess(env, Scale(20)),
        lambda env: wrappers.Binarise(wrappers.Subsample(wrappers.Crop(env, np.int64(1)), 2), palette=PALETTE),
        lambda env: wrappers.Difference(wrappers.ChannelOrder(wrappers.Stack(wrappers.Resize(env, 9, 9)), "last")),
        lambda env: wrappers.HeuristicMixing(env, advise_climb, np.float32(0.5), rule="blend", actions="discrete"),
        lambda env: wrappers.HeuristicShaping(env, lambda state: 1, decay=np.float32(0.5)),
    ],
)
def test_each_wrapper_survives_json(wrap):
    assert_survives_json(gym.wrappers.ClipReward(wrap(gym.make("PixelcopterPixels-v0")), -2, 2))


def test_a_wrapper_of_another_packages_env_survives_json():
    assert_survives_json(wrappers.Preprocess(gym.make("CartPole-v1"), preprocess.Stack(2)))


def test_another_process_rebuilds_a_spec_or_names_what_it_cannot_import():
    script = """
import sys, gymnasium
for text in sys.stdin:
    print(gymnasium.make(gymnasium.envs.registration.EnvSpec.from_json(text)).observation_space.shape)
"""
    envs = [
        gym.make("PixelcopterPixels-v0", course=range(9), preprocess=[step])
        for step in (preprocess.Grayscale(), create_local_step())
    ]
    process = run_python("-c", script, input="\n".join(env.spec.to_json() for env in envs), check=False)
    assert process.stdout.strip() == "(48, 48)"
    assert "Add@" in process.stderr
    assert "cannot be imported in this process" in process.stderr


def test_a_range_of_gaps_and_sticky_actions_survive_json():
    assert_survives_json(gym.make("FlappyBirdState-v0", pipe_gap=range(90, 151), repeat_action_probability=0.25))
