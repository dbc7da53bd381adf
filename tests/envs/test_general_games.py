"""Games with any number of actions, repeated actions, negative rewards and wins."""

import dataclasses
import functools

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import assert_same, assert_vector_envs_agree, make_sync_env

import flappy_gym
from flappy_gym import GAMES, wrappers
from flappy_gym.env import GameEnv
from flappy_gym.games import GameProperties, GameSpec, get_game, make_record_dtype
from flappy_gym.heuristics import Adviser, register_heuristic
from flappy_gym.heuristics import registry as heuristic_registry
from flappy_gym.vector import GameVectorEnv

STAY, GAIN, LOSE, WIN, CRASH = range(5)


def reset_state(s):
    s["last_action"] = s["ticks"] = 0


def set_outcome(s, action):
    s["won"], s["dead"] = action == WIN, action == CRASH


def apply_action(s, action):
    s["last_action"] = action
    s["ticks"] += 1
    set_outcome(s, action)
    return 2 if action == GAIN else -3 if action == LOSE else 0


def observe_state(s, out):
    out[0], out[1] = s["last_action"], s["ticks"]


# Each action has one fixed outcome.
MENU = GameSpec(
    name="Menu",
    record=make_record_dtype([("last_action", np.int8), ("ticks", np.int32)]),
    actions=("stay", "gain", "lose", "win", "crash"),
    repeat_action=True,
    reset=reset_state,
    tick=apply_action,
    observe=observe_state,
    state_names=("last_action", "ticks"),
    configure=lambda: GameProperties(state_low=(0, 0), state_high=(4, 10**6)),
)


def make_env(game=MENU, **kwargs):
    env = GameEnv(game, False, **kwargs)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    ("action", "reward", "terminated"),
    [(STAY, 0, False), (GAIN, 4, False), (LOSE, -6, False), (WIN, 5, True), (CRASH, -5, True)],
)
def test_each_outcome_pays_its_reward(action, reward, terminated):
    _, *result, _, info = make_env(frame_skip=2).step(action)
    assert (*result, info["won"]) == (reward, terminated, action == WIN)


def test_negative_and_win_rewards_can_be_overridden():
    envs = GameVectorEnv(MENU, False, 3, rewards={"negative": -0.5, "win": 100, "loss": -7})
    envs.reset(seed=0)
    result = envs.step_and_reset([LOSE, WIN, CRASH])[1]
    assert (result.rewards.tolist(), result.won.tolist()) == ([-1.5, 100, -7], [False, True, False])


def test_frame_skip_sends_action_0_without_repeat_action():
    state, reward, *_ = make_env(dataclasses.replace(MENU, repeat_action=False), frame_skip=3).step(GAIN)
    assert (state.tolist(), reward) == ([STAY, 3], 2)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_vector_env_equals_sync_vector_env(mode):
    kwargs = {"repeat_action_probability": 0.25}
    expected = make_sync_env(functools.partial(GameEnv, MENU, False, **kwargs), 3, mode)
    actual = GameVectorEnv(MENU, False, 3, autoreset_mode=mode, **kwargs)
    assert actual.action_space == expected.action_space
    assert_vector_envs_agree(actual, expected, np.random.default_rng(0).integers(5, size=(100, 3)))


@pytest.mark.parametrize("action", [5, -1])
def test_an_action_out_of_range_raises(action):
    envs = GameVectorEnv(MENU, False, 2)
    envs.reset()
    with pytest.raises(ValueError, match=f"0 to 4, not {action}"):
        envs.step([0, action])
    with pytest.raises(ValueError, match=f"0 to 4, not {action}"):
        make_env().step(action)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": ("noop", "flap")}, "repeat_action must be"),
        ({"actions": "abc", "repeat_action": True}, "distinct names"),
        ({"actions": ("up", "UP"), "repeat_action": True}, "distinct names"),
        ({"actions": ("up",), "repeat_action": True}, "two or more"),
    ],
)
def test_invalid_actions_raise(changes, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(get_game("FlappyBird"), **changes)


def test_only_a_game_with_wins_reports_them():
    assert [game.can_win for game in (*map(get_game, GAMES), MENU)] == [False, False, True]
    assert gym.make("FlappyBirdState-v0").reset()[1].keys() == {"score", "course"}


def test_each_action_has_a_name_and_a_key(pong):
    assert make_env().get_action_meanings() == ["STAY", "GAIN", "LOSE", "WIN", "CRASH"]
    assert make_env().get_keys_to_action() == {(ord(key),): index + 1 for index, key in enumerate(" 123")}
    keys = make_env(pong["PONG"]).get_keys_to_action()
    pygame = pytest.importorskip("pygame")
    assert [keys[key,] for key in (pygame.K_w, pygame.K_UP, pygame.K_s, pygame.K_DOWN)] == [1, 1, 2, 2]


@pytest.mark.parametrize("compile_function", [lambda function: function, numba.njit])
def test_a_heuristic_advises_any_action(compile_function):
    env = wrappers.HeuristicShaping(make_env(), compile_function(lambda state: int(state[1]) + 2), 0.5)
    assert [env.step(LOSE)[1] for _ in range(3)] == [-2.5, -3.5, -3.5]
    with pytest.raises(ValueError, match="0 to 4 or None, not 5"):
        env.step(STAY)


def test_steer_and_batched_heuristics_cannot_advise_an_unknown_action(monkeypatch):
    game = dataclasses.replace(MENU, heuristic_action=lambda s: None if s["ticks"] == 0 else 3 + s["ticks"])
    env = make_env(game)
    steer = Adviser(env, "steer")
    assert steer() == -1
    env.step(STAY)
    assert steer() == CRASH
    env.step(STAY)
    with pytest.raises(ValueError, match="heuristic_action must return"):
        steer()
    monkeypatch.setattr(heuristic_registry, "_HEURISTICS", {})
    register_heuristic("batched", lambda config, records, indices: indices + 5, batched=True)
    with pytest.raises(ValueError, match="0 to 4"):
        Adviser(env, "batched")()


def test_mixing_refuses_other_than_two_actions():
    for env in (make_env(), GameVectorEnv(MENU, False, 2)):
        with pytest.raises(ValueError, match="mixing needs a game with two actions, and Menu has"):
            wrappers.HeuristicMixing(env, "planner")


def apply_action_at_a_cost(s, action):
    apply_action(s, CRASH if action != LOSE else action)
    return -1


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"heuristic_action": lambda s: LOSE}, WIN), ({"tick": apply_action_at_a_cost}, LOSE)],
)
def test_the_planner_prefers_a_win_to_a_negative_reward_and_that_to_a_crash(changes, expected):
    assert Adviser(make_env(dataclasses.replace(MENU, **changes)), "planner")() == expected


def play_matches(name, heuristic):
    """Return whether each of 8 matches was won, and the sum of its rewards."""
    envs = gym.make_vec(f"{name}State-v0", 8)
    envs.reset(seed=0)
    adviser, indices, won, returns = Adviser(envs, heuristic), np.arange(8), np.zeros(8, bool), np.zeros(8)
    while len(indices):
        _, result = envs.step_some(indices, adviser(indices))
        assert not result.truncated.any()
        won[indices] = result.won
        returns[indices] += result.rewards
        indices = indices[~result.terminated]
    return won, returns


def test_pong_meets_the_contract_and_can_be_won_and_lost(pong):
    flappy_gym.check_game(pong["PONG"], steps=100)
    assert_same(play_matches("Pong", "planner"), (np.ones(8, bool), np.full(8, 21.0 + 5)))
    won, returns = play_matches("Pong", lambda state: 1)
    assert not won.any()
    assert returns.max() < -15
    assert play_matches("PongUpDown", "steer")[0].any()
