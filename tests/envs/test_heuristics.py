"""Advice, and mixing it into a policy."""

import functools
import math
import pickle
import types

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from helpers import assert_same, assert_vector_envs_agree, collect_rollout, make_sync_env, sample_actions

from flappy_gym import GAMES
from flappy_gym.heuristics import NO_ADVICE, Adviser, get_heuristic_names, mix, register_heuristic, registry
from flappy_gym.wrappers import Grayscale, HeuristicMixing, HeuristicShaping


def compute_projection_advice(state):
    """The projection heuristic from the state vector, for a bird that did not just flap."""
    y, v, distance, _, bottom = state[:5]
    while distance > 0:
        if y >= 380.48 or (distance < 69 and y + 24 > bottom):
            return 1
        v = min(v + 1, 10)
        y, distance = y + v, distance - 4
    return 0


def test_gap_and_projection_follow_their_definitions():
    envs = gym.make_vec("FlappyBirdState-v0", 32, autoreset_mode="SameStep", pipe_gap=150)
    envs.reset(seed=0)
    gap, projection, steer = (Adviser(envs, name) for name in ("gap", "projection", "steer"))
    for noise in sample_actions(0, 300, 32) & sample_actions(1, 300, 32):
        states = envs.step(steer() | noise)[0]
        np.testing.assert_array_equal(
            gap(), np.where(states[:, 2] > 80, NO_ADVICE, states[:, 0] > states[:, 4] - 32)
        )
        gliding = states[:, 1] > 0
        assert projection()[gliding].tolist() == [compute_projection_advice(state) for state in states[gliding]]


@pytest.mark.parametrize("game", GAMES)
def test_the_planner_survives(game):
    envs = gym.make_vec(f"{game}State-v0", 20)
    envs.reset(options={"course": list(range(20))})
    planner = Adviser(envs, "planner")
    assert not any(envs.step(planner())[2].any() for _ in range(1500))


@pytest.mark.parametrize("heuristic", ["gap", "projection", "steer", "planner", lambda state: state[0] > 250])
def test_advice_is_the_same_under_pixels_and_wrappers(heuristic):
    envs = (
        gym.make("FlappyBirdState-v0"),
        Grayscale(gym.make("FlappyBirdPixels-v0", preprocess="Subsample(8)")),
    )
    state, pixels = (collect_rollout(HeuristicMixing(env, heuristic), [0.08] * 150, seed=0) for env in envs)
    assert [result[1:] for result in state] == [result[1:] for result in pixels]


@pytest.mark.parametrize(
    ("rule", "p", "advice", "expected"),
    [
        ("scale", 0.5, 1, 0.7),
        ("scale", 0.9, 1, 1.0),
        ("scale", 0.0, 1, 0.0),
        ("scale", 0.5, 0, 0.3),
        ("scale", 0.2, None, 0.2),
        ("blend", 0.0, 1, 0.4),
        ("blend", 1.0, 0, 0.6),
        ("blend", 0.2, None, 0.2),
    ],
)
def test_flap_frequency_matches_mixed_probability(rule, p, advice, expected):
    envs = gym.make_vec("PixelcopterState-v0", 2000)
    envs = HeuristicMixing(envs, lambda _: advice, influence=0.4, rule=rule)
    envs.reset(seed=0)
    states, *_, info = envs.step(np.full(2000, p))
    np.testing.assert_allclose(info["probability"], expected)
    np.testing.assert_array_equal(states[:, 1] < 0, info["action"])
    assert info["action"].mean() == pytest.approx(expected, abs=0.035)


def test_influence_decays_per_episode():
    env = HeuristicMixing(gym.make("FlappyBirdState-v0", max_episode_steps=2), influence=0.8, decay=0.5)
    influences = [result[4]["influence"] for result in collect_rollout(env, [0.1] * 6, seed=0) if len(result) == 5]
    assert influences == [0.8, 0.8, 0.4, 0.4, 0.2, 0.2]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_wrapper_equals_the_single_one(mode):
    kwargs = {"heuristic": "steer", "rule": "blend", "actions": "discrete"}
    vector = HeuristicMixing(gym.make_vec("FlappyBirdState-v0", 4, autoreset_mode=mode), **kwargs)
    singles = make_sync_env(lambda: HeuristicMixing(gym.make("FlappyBirdState-v0"), **kwargs), 4, mode)
    assert_vector_envs_agree(vector, singles, sample_actions(0, 200, 4))


@pytest.mark.filterwarnings("ignore:.*(unwrapped|normalized)")
def test_the_wrapper_passes_the_checker():
    env = HeuristicMixing(gym.make("FlappyBirdState-v0"), "projection")
    check_env(env, skip_render_check=True)
    assert_same(collect_rollout(gym.make(env.spec), [0.1] * 50, seed=0), collect_rollout(env, [0.1] * 50, seed=0))


@pytest.mark.parametrize("p", [1.5, -0.1, np.nan, [0.1, 0.2], "high"])
def test_invalid_probability_raises(p):
    env = HeuristicMixing(gym.make("FlappyBirdState-v0"))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="probabilit"):
        env.step(p)
    assert env.step(0.5)[0][0] == 248


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"heuristic": "steer", "influence": 1.2}, r"influence must be a number in \[0, 1\], not 1.2"),
        ({"heuristic": "steer", "rule": "add"}, "'scale', 'blend', not 'add'"),
        ({"heuristic": "gap"}, "'gap' does not support Pixelcopter, which has steer, planner"),
    ],
)
def test_invalid_mixing_kwargs_raise(kwargs, message):
    with pytest.raises(ValueError, match=message):
        HeuristicMixing(gym.make("PixelcopterState-v0"), **kwargs)


def test_invalid_advice_raises():
    env = HeuristicMixing(gym.make("FlappyBirdState-v0"), lambda _: 0.5)
    env.reset()
    with pytest.raises(ValueError, match=r"1, 0 or None, not 0\.5"):
        env.step(0.5)


def test_mix_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="'scale', 'blend', not 'scael'"):
        mix(np.zeros(1), np.ones(1), 0.5, "scael")
    with pytest.raises(ValueError, match="influence must"):
        mix(np.zeros(1), np.ones(1), 1.5, "blend")


def test_assigned_wrapper_attributes_take_effect():
    env = gym.Wrapper(HeuristicMixing(gym.make("FlappyBirdState-v0"), lambda _: 1))
    env.reset(seed=0)
    env.set_wrapper_attr("influence", 0.25)
    env.set_wrapper_attr("rule", "blend")
    assert env.step(0.0)[4]["probability"] == 0.25
    for name in ("rule", "decay"):
        with pytest.raises(ValueError, match=name):
            env.set_wrapper_attr(name, "scael")
    for name in ("heuristic", "actions"):
        with pytest.raises(AttributeError, match=name):
            env.set_wrapper_attr(name, "gap")


def test_shaping_changes_only_the_reward():
    env = HeuristicShaping(gym.make("FlappyBirdState-v0"), "gap", influence=0.5, decay=0.5)
    reference = gym.make("FlappyBirdState-v0")
    assert_same(env.reset(seed=0), reference.reset(seed=0))
    adviser, weight, signs = Adviser(reference, "gap"), 0.5, set()
    for action in sample_actions(0, 1000):
        advice = adviser().item()
        state, reward, terminated, _, info = env.step(action)
        expected_state, expected_reward, *_ = reference.step(action)
        signs.add(sign := 0 if advice == NO_ADVICE else 1 if advice == action else -1)
        assert_same(state, expected_state)
        assert (reward, info["unshaped_reward"]) == (expected_reward + sign * weight, expected_reward)
        if terminated:
            weight /= 2
            assert_same(env.reset(), reference.reset())
    assert signs == {-1, 0, 1}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_shaping_equals_single_shaping(mode):
    actual = HeuristicShaping(gym.make_vec("PixelcopterState-v0", 4, autoreset_mode=mode), "steer")
    expected = make_sync_env(lambda: HeuristicShaping(gym.make("PixelcopterState-v0"), "steer"), 4, mode)
    assert_vector_envs_agree(actual, expected, sample_actions(0, 100, 4))


@pytest.mark.parametrize(("game", "name"), [(game, name) for game in GAMES for name in get_heuristic_names(game)])
def test_each_registered_heuristic_meets_the_contract(game, name):
    envs = gym.make_vec(f"{game}State-v0", 6)
    envs.reset(seed=0)
    adviser = Adviser(envs, name)
    for actions in sample_actions(0, 70, 6):
        envs.step(actions)
        snapshot, advice = envs.snapshot(), adviser()
        assert set(advice.tolist()) <= {NO_ADVICE, 0, 1}
        assert_same(adviser([4, 1]), advice[[4, 1]])
        assert_same(envs.snapshot(), snapshot)
    assert_same(pickle.loads(pickle.dumps(adviser))(), advice)
    with pytest.raises(IndexError):
        adviser([6])


@pytest.fixture
def make_advisers(monkeypatch):
    """Register a function, and return Pixelcopter envs with an adviser by name and one by reference."""
    monkeypatch.setattr(registry, "_HEURISTICS", dict(registry._HEURISTICS))

    def make(function):
        register_heuristic("custom", function)
        envs = gym.make_vec("PixelcopterState-v0", 64)
        envs.reset(seed=0)
        return envs, Adviser(envs, "custom"), Adviser(envs, function)

    return make


def advise_by_height(state):
    if state[0] + 3 * state[1] > 25 and math.sqrt(abs(state[0])) > 4.9:
        return 1
    return False if state[0] < 22 else None


@pytest.mark.parametrize(
    "function",
    [
        advise_by_height,
        lambda state: (state[0] > 20) + (state[0] > 25) >= 2 or state[0] < 22,  # NumPy adds booleans as `or`
        lambda state: (state[0] > 25) is True or state[0] < 22,
        lambda state: int(state[0]) ** 20 > 10**28,
        functools.partial(lambda limit, state: state[0] > limit, 24),
        numba.njit(advise_by_height),
        numba.njit(lambda state: np.abs(state[:2]).sum() > 25),
        numba.jit(advise_by_height, forceobj=True),
    ],
)
def test_advice_equals_a_call_of_the_function(make_advisers, function):
    envs, *advisers = make_advisers(function)
    values = set()
    for actions in sample_actions(0, 30, 64):
        results = map(function, envs.step(actions)[0])
        expected = [NO_ADVICE if result is None else int(result) for result in results]
        assert [adviser().tolist() for adviser in advisers] == [expected, expected]
        values.update(expected)
    assert len(values) > 1


def test_a_plain_heuristic_sees_a_changed_module_attribute(make_advisers):
    settings = types.ModuleType("settings")
    settings.LIMIT = 100
    _, adviser, _ = make_advisers(lambda state: state[0] > settings.LIMIT)
    assert not adviser().any()
    settings.LIMIT = 0
    assert adviser().all()


def test_an_njit_heuristic_is_not_called_from_python(make_advisers, monkeypatch):
    envs, *advisers = make_advisers(numba.njit(lambda state: state[0] > 0))
    monkeypatch.delattr(type(envs.core.engine), "get_states")
    assert all(adviser().all() for adviser in advisers)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda state: -1, ValueError, "1, 0 or None, not -1"),
        (lambda state: 0.5, ValueError, "1, 0 or None, not 0.5"),
        (lambda state: 1 // int(state[1]), ZeroDivisionError, "by zero"),
    ],
)
def test_an_njit_heuristic_raises_as_in_python(make_advisers, function, error, message):
    with pytest.raises(error, match=message):
        make_advisers(numba.njit(function))[1]()


@pytest.mark.parametrize("name", ["gap", "random"])
def test_a_heuristic_name_cannot_be_reused(name):
    with pytest.raises(ValueError, match="already in use"):
        register_heuristic(name, advise_by_height)
