"""The envs under SB3."""

import gymnasium as gym
import pytest
from helpers import IDS, assert_same, sample_actions
from stable_baselines3.common import env_util
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.monitor import load_results

from flappy_agents import FlappyVecEnv, make_vec_env
from flappy_gym.heuristics import Adviser
from flappy_gym.wrappers import Grayscale, HeuristicMixing


@pytest.mark.parametrize("env_id", IDS)
def test_sb3s_checker_passes(env_id):
    check_env(gym.make(env_id))


@pytest.mark.parametrize("mixed", [False, True])
def test_vec_env_equals_dummy_vec_env(mixed):
    def wrap(env):
        return HeuristicMixing(env, "steer", actions="discrete") if mixed else env

    env_id, kwargs = "PixelcopterPixels-v0", {"preprocess": "dqn", "max_episode_steps": 20}
    actual = FlappyVecEnv(wrap(make_vec_env(env_id, 3, **kwargs).envs))
    expected = env_util.make_vec_env(env_id, 3, wrapper_class=wrap, env_kwargs=kwargs)
    actual.seed(5)
    expected.seed(5)
    assert_same(actual.reset(), expected.reset())
    endings = set()
    for actions in sample_actions(0, 150, 3):
        results = actual.step(actions), expected.step(actions)
        for info in (*results[0][3], *results[1][3]):
            if "episode" in info:
                del info["episode"]["t"]
                endings.add(info["TimeLimit.truncated"])
        assert_same(*results)
    assert endings == {False, True}


def test_next_step_mode_is_rejected():
    with pytest.raises(ValueError, match="SameStep"):
        FlappyVecEnv(gym.make_vec("FlappyBirdState-v0", 2))


def test_get_attr_equals_dummy_vec_env():
    actual, expected = (make("FlappyBirdState-v0", 2) for make in (make_vec_env, env_util.make_vec_env))
    for name in ("action_space", "observation_space", "render_mode", "pipe_gap"):
        assert actual.get_attr(name) == expected.get_attr(name)
    assert actual.env_method("get_action_meanings", indices=1) == expected.env_method(
        "get_action_meanings", indices=1
    )
    assert not actual.has_attr("absent")


def test_attributes_of_a_middle_wrapper_are_reachable():
    middle = HeuristicMixing(make_vec_env("PixelcopterPixels-v0", 2).envs, "steer", actions="discrete")
    middle.label = "middle"
    env = FlappyVecEnv(Grayscale(middle))
    assert env.get_attr("label") == ["middle"] * 2
    env.set_attr("label", "changed")
    assert middle.label == "changed"


def test_set_attr_changes_the_gap_of_the_next_episode():
    env = make_vec_env("FlappyBirdState-v0", 3)
    env.set_attr("pipe_gap", 200)
    env.set_attr("pipe_gap", 150, indices=1)
    env.env_method("set_wrapper_attr", "pipe_gap", 120, indices=[2])
    states = env.reset()
    assert (states[:, 4] - states[:, 3]).tolist() == env.get_attr("pipe_gap") == [200, 150, 120]
    with pytest.raises((AttributeError, ValueError), match="frame_skip"):
        env.set_attr("frame_skip", 2)


def test_make_vec_env_takes_sb3s_arguments(tmp_path):
    env = make_vec_env(
        "PixelcopterState-v0", 2, 0, monitor_dir=tmp_path / "logs", env_kwargs={"max_episode_steps": 3}
    )
    env.reset()
    for actions in sample_actions(0, 6, 2):
        env.step(actions)
    assert load_results(tmp_path / "logs")["l"].tolist() == [3] * 4
    assert env.render().ndim == 3
    wrapped = make_vec_env("PixelcopterPixels-v0", 2, wrapper_class=Grayscale)
    assert wrapped.reset().shape == (2, 48, 48)


def test_infos_are_newly_allocated_and_lazy_infos_equal_them():
    eager, lazy = (make_vec_env("FlappyBirdState-v0", 3, seed=0, max_episode_steps=20) for _ in range(2))
    eager.reset()
    lazy.reset()
    for actions in sample_actions(0, 45, 3):
        infos, lazy_infos = eager.step(actions)[3], list(lazy.step_lazy(actions)[3])
        for info in (*infos, *lazy_infos):
            info.get("episode", {}).pop("t", None)
        assert_same(lazy_infos, infos)
        infos[0]["edited"] = True


def make_both_vec_envs():
    return [make("FlappyBirdState-v0", 3, seed=1) for make in (make_vec_env, env_util.make_vec_env)]


def test_methods_and_new_attributes_equal_dummy_vec_env():
    for env in make_both_vec_envs():
        assert all(map(env.has_attr, ("reset", "step", "close", "get_game_state")))
        assert env.get_attr("get_action_meanings")[1]() == ["NOOP", "FLAP"]
        env.set_attr("label", 1, [0])
        assert env.get_attr("label", [0]) == [1]
        assert not env.has_attr("label")
        assert env.env_method("has_wrapper_attr", "label") == [True, False, False]
        env.set_attr("label", 2, [1, 2])
        assert env.get_attr("label") == [1, 2, 2]


def test_reset_options_for_each_env_equal_dummy_vec_env():
    results = []
    for env in make_both_vec_envs():
        observations = []
        for options in ([{"course": 3}, {}, {"pipe_gap": 150}], [{}, {"course": 4}, {"course": 5}], {}):
            env.set_options(options)
            observations += [env.reset(), [info["course"] for info in env.reset_infos]]
        ((observation, info),) = env.env_method("reset", indices=1, options={"course": 9})
        results.append([*observations, observation, info["course"], env.step(sample_actions(0, 1, 3)[0])[0]])
    assert_same(*results)


@pytest.mark.parametrize(
    "env_id", [lambda: gym.make("PixelcopterState-v0"), "flappy_gym.ple:Pixelcopter-PLE-v0", "CartPole-v1"]
)
def test_make_vec_env_takes_envs_without_a_native_vector_env(env_id):
    assert len(make_vec_env(env_id, 2, seed=0).reset()) == 2


def test_a_win_terminates_and_is_reported(pong):
    env = make_vec_env("PongState-v0", 1, seed=0)
    env.reset()
    adviser, dones = Adviser(env.envs, "steer"), [False]
    while not dones[0]:
        _, _, dones, (info,) = env.step(adviser())
    assert (info["won"], info["TimeLimit.truncated"], env.reset_infos[0]["won"]) == (True, False, False)
