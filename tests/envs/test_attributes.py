"""Keywords as attributes, `np_random`, and the accessors of the single and the vector env."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from helpers import assert_same, collect_rollout, make_sync_env, sample_actions

from flappy_gym import GAMES

ENV_ID = "FlappyBirdState-v0"


def compute_gaps(states):
    return (states[..., 4] - states[..., 3]).tolist()


def test_an_assigned_gap_holds_from_the_next_episode():
    env = gym.make(ENV_ID)
    env.reset(seed=0)
    env.set_wrapper_attr("pipe_gap", 200)
    assert env.get_wrapper_attr("pipe_gap") == 200
    assert compute_gaps(env.step(0)[0]) == 100
    actions = sample_actions(0, 150)
    assert_same(
        collect_rollout(env, actions, seed=1), collect_rollout(gym.make(ENV_ID, pipe_gap=200), actions, seed=1)
    )


def test_a_gap_in_the_reset_options_holds_for_one_episode():
    env, envs = gym.make(ENV_ID), gym.make_vec(ENV_ID, 2, max_episode_steps=1)
    assert [compute_gaps(env.reset(options=options)[0]) for options in ({"pipe_gap": 50}, None)] == [50, 100]
    assert compute_gaps(envs.reset(options={"pipe_gap": [60, 70]})[0]) == [60, 70]
    assert [compute_gaps(envs.step([0, 0])[0]) for _ in range(2)] == [[60, 70], [100, 100]]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_set_attr_equals_sync_vector_env(mode):
    actual, expected = (
        gym.make_vec(ENV_ID, 3, autoreset_mode=mode),
        make_sync_env(lambda: gym.make(ENV_ID), 3, mode),
    )
    assert_same(actual.reset(seed=0), expected.reset(seed=0))
    for values in (200, [120, 130, 140]):
        actual.set_attr("pipe_gap", values)
        expected.set_attr("pipe_gap", values)
        assert actual.get_attr("pipe_gap") == expected.get_attr("pipe_gap")
        for actions in sample_actions(0, 120, 3):
            assert_same(result := actual.step(actions), expected.step(actions))
    assert compute_gaps(result[0]) == [120, 130, 140]


def test_call_and_get_attr_equal_sync_vector_env():
    actual, expected = (gym.make_vec(ENV_ID, 2, mode, render_mode="rgb_array") for mode in (None, "sync"))
    for envs in (actual, expected):
        envs.reset(seed=4)
        envs.set_attr("label", ["a", "b"])
    for name in ("action_space", "observation_space", "frame_skip", "np_random_seed", "label", "render_mode"):
        assert actual.get_attr(name) == expected.get_attr(name)
    for name in ("render", "get_game_state", "get_action_meanings"):
        assert_same(actual.call(name), expected.call(name))
    with pytest.raises(AttributeError, match="missing"):
        actual.get_attr("missing")
    with pytest.raises(ValueError, match="on the vector env"):
        actual.call("reset")
    with pytest.raises(ValueError, match="num_envs=2"):
        actual.set_attr("pipe_gap", [100])


@pytest.mark.parametrize(
    "name", ["course", "rewards", "frame_skip", "preprocess", "theme", "engine", "game", "pixels", "width", "fps"]
)
def test_assigning_a_fixed_keyword_raises(name):
    env, envs = gym.make("PixelcopterPixels-v0"), gym.make_vec("PixelcopterPixels-v0", 2)
    with pytest.raises(AttributeError, match=name):
        env.set_wrapper_attr(name, 60)
    with pytest.raises(AttributeError, match=name):
        envs.set_attr(name, 60)


def test_other_ineffective_assignments_raise():
    envs = gym.make_vec("PixelcopterState-v0", 2)
    for name in ("pipe_gap", "autoreset_mode", "max_episode_steps", "num_envs"):
        with pytest.raises(AttributeError, match=name):
            envs.set_attr(name, 5)
    with pytest.raises(TypeError):
        envs.rewards["loss"] = 0
    with pytest.raises(ValueError, match="render_mode"):
        envs.render_mode = "ansi"
    env = gym.make(ENV_ID).unwrapped
    with pytest.raises(ValueError, match="1 to 323, not 400"):
        env.pipe_gap = 400
    assert env.pipe_gap == 100


def draw_courses(env, seed=None):
    return [np.ravel(env.reset(seed=seed if index == 0 else None)[1]["course"]).tolist() for index in range(3)]


@pytest.mark.parametrize("make_env", [lambda: gym.make(ENV_ID), lambda: gym.make_vec(ENV_ID, 2)])
def test_np_random_behaves_as_in_gymnasium(make_env):
    env = make_env()
    assert draw_courses(env) == draw_courses(make_env(), env.np_random_seed)

    def draw_with_generator(env, seed):
        env.np_random = np.random.default_rng(seed)
        return draw_courses(env)

    assert draw_with_generator(env, 1) == draw_with_generator(make_env(), 1) != draw_with_generator(env, 2)
    assert draw_courses(env, 7) == draw_courses(make_env(), 7)


def test_an_assigned_generator_reaches_autoreset():
    def draw_after_assignment(seed):
        envs = gym.make_vec(ENV_ID, 2, max_episode_steps=1, autoreset_mode="SameStep")
        envs.reset(seed=seed)
        envs.np_random = np.random.default_rng(0)
        return envs.step([0, 0])[4]["course"]

    assert_same(draw_after_assignment(1), draw_after_assignment(5))


@pytest.mark.parametrize("game", GAMES)
def test_pixel_envs_expose_the_state(game):
    env, envs, reference = (
        gym.make(f"{game}Pixels-v0"),
        gym.make_vec(f"{game}Pixels-v0", 2),
        gym.make(f"{game}State-v0"),
    )
    with pytest.raises(ResetNeeded):
        env.unwrapped.get_game_state()
    for target in (env, envs, reference):
        target.reset(seed=0)
    env.step(1)
    envs.step([1, 0])
    expected, state = reference.step(1)[0], env.unwrapped.get_game_state()
    assert list(state)[:2] == ["player_y", "player_vel"]
    assert_same(np.array(list(state.values()), np.float32), expected)
    assert {name: column[0] for name, column in envs.get_game_state().items()} == state
    assert_same(envs.get_states([0])[0], expected)
    assert envs.screen_shape == env.observation_space.shape[:2]
    assert env.unwrapped.get_action_meanings()[0] == "NOOP"
