"""The registry of games, `check_game`, and games from outside the package."""

import dataclasses
import gc
import os
import pickle
import runpy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, assert_same, collect_rollout, run_python, sample_actions
from numba.core.registry import CPUDispatcher

import flappy_gym
from flappy_gym import GAMES, games, wrappers
from flappy_gym.env import GameEnv
from flappy_gym.games import flappybird, registry
from flappy_gym.games.rules import MAX_SPRITES, append_sprite
from flappy_gym.heuristics import Adviser, get_heuristic_names
from flappy_gym.vector import GameVectorEnv

EXAMPLE = ROOT / "examples/hurdles.py"


@pytest.fixture(scope="module")
def hurdles():
    """The example game, loaded from its file as a plugin is. Its registration ends with this module."""
    previous_ids = set(gym.registry)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_GAMES", {name: registry._GAMES[name] for name in GAMES})
        yield runpy.run_path(EXAMPLE)["HURDLES"]
    for env_id in gym.registry.keys() - previous_ids:
        del gym.registry[env_id]


@pytest.mark.parametrize("name", [*GAMES, "Hurdles"])
def test_each_registered_game_meets_the_contract(hurdles, name):
    assert name in games.get_game_names()
    flappy_gym.check_game(games.get_game(name), steps=200)
    check_env(gym.make(f"{name}Pixels-v0", preprocess="difference").unwrapped, skip_render_check=True)


def test_a_plugin_game_has_the_planner_and_its_own_options(hurdles):
    envs = gym.make_vec("HurdlesPixels-v0", 4, preprocess="dqn", speed=3)
    envs.reset(seed=0)
    planner = Adviser(envs, "planner")
    assert not any(envs.step(planner())[2].any() for _ in range(300))
    assert envs.get_scores().min() >= 300 * 3 // 70
    assert get_heuristic_names("Hurdles") == ("planner",)


def test_binarise_infers_a_plugin_games_palette(hurdles):
    for env in (
        gym.make("HurdlesPixels-v0", preprocess="Binarise()"),
        wrappers.Binarise(gym.make("HurdlesPixels-v0")),
    ):
        assert env.reset(seed=0)[0][:, :20].sum() == 4 * 4  # only the runner


def test_a_plugin_game_pickles_by_name(hurdles):
    env = gym.make("HurdlesPixels-v0", preprocess="dqn")
    collect_rollout(env, sample_actions(0, 10), seed=0)
    copy = pickle.loads(pickle.dumps(env))
    assert copy.unwrapped.game is hurdles
    assert_same(collect_rollout(copy, sample_actions(1, 90)), collect_rollout(env, sample_actions(1, 90)))


def test_editing_a_plugin_invalidates_the_cache(tmp_path):
    source = EXAMPLE.read_text().replace("JUMP_SPEED * action", "JUMP_SPEED * action * BOOST")
    (tmp_path / "hurdles.py").write_text("from constants import BOOST\n" + source)
    script = """
import gymnasium, hurdles
from flappy_gym.engines.native import _step_one, get_kernel
env = gymnasium.make("HurdlesState-v0")
env.reset()
print(env.step(1)[0][0], len(get_kernel(_step_one, hurdles.HURDLES).stats.cache_hits))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def jump(boost):
        (tmp_path / "constants.py").write_text(f"BOOST = {boost}")
        return run_python("-B", "-c", script, cwd=tmp_path, env=environment).stdout.split()

    assert [jump(1), jump(1), jump(2)] == [["6.0", "0"], ["6.0", "1"], ["12.0", "0"]]


def test_every_built_in_kernel_is_cached():
    for name in GAMES:
        flappy_gym.check_game(games.get_game(name), steps=200)
        gym.make_vec(f"{name}Pixels-v0", 2, preprocess="Grayscale(), Resize(40, 40), Stack(2)").reset()
    kernels = [value for value in gc.get_objects() if type(value) is CPUDispatcher and value.signatures]
    caches = [kernel._cache for kernel in kernels if kernel.targetoptions.get("nogil")]
    caches = [cache for cache in caches if cache._function.__module__.startswith("flappy_gym.")]
    assert len(caches) >= 12
    assert [cache._function for cache in caches if cache._file_cache.cache_path is None] == []


def test_a_variant_does_not_affect_the_built_in_game():
    def hover(s, action):
        return 3

    expected = collect_rollout(gym.make("FlappyBirdState-v0"), [0] * 5, seed=0)
    variant = GameEnv(dataclasses.replace(flappybird.GAME, name="Variant", tick=hover), pixels=False)
    assert collect_rollout(variant, [0], seed=0)[1][1] == 3
    assert_same(collect_rollout(gym.make("FlappyBirdState-v0"), [0] * 5, seed=0), expected)


def test_a_game_without_frames_has_only_the_state_id(hurdles):
    flappy_gym.register_game(dataclasses.replace(hurdles, name="Blind", build_draw_list=None))
    assert "BlindPixels-v0" not in gym.registry
    assert gym.make_vec("BlindState-v0", 2).reset()[0].shape == (2, 4)
    with pytest.raises(ValueError, match="render_mode"):
        gym.make_vec("BlindState-v0", 2, render_mode="rgb_array")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "flappybird"}, "already registered"),
        ({"name": "My Game"}, "ASCII identifier"),
        ({"record": np.dtype([("y", int)])}, "make_record_dtype"),
        ({"options": {"speed": games.GameOption(1, 1, 2**40)}}, "needs an integer field"),
        ({"options": {"frame_skip": games.GameOption(1, 1, 2)}}, "name of an option"),
    ],
)
def test_an_invalid_spec_raises(hurdles, changes, message):
    with pytest.raises(ValueError, match=message):
        flappy_gym.register_game(dataclasses.replace(hurdles, **changes))


def observe_out_of_bounds(s, out):
    out[4] = 0


def observe_too_high(s, out):
    out[0], out[1], out[2], out[3] = 1000, 0, 0, 10


def reset_incompletely(s):
    s["distance"], s["hurdle_height"] = 40, 10


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"observe": observe_out_of_bounds}, IndexError, "out of bounds"),
        ({"observe": observe_too_high}, AssertionError, "altitude is .* outside its bounds"),
        ({"reset": reset_incompletely}, AssertionError, "reset must set every field"),
        ({"tick": lambda s, action: 0}, AssertionError, "no episode terminated"),
        ({"palette": games.Palette()}, AssertionError, "background as foreground"),
        ({"state_names": ["altitude"]}, ValueError, "a value for each of"),
    ],
)
def test_check_game_names_a_violation(hurdles, changes, error, message):
    with pytest.raises(error, match=message):
        flappy_gym.check_game(dataclasses.replace(hurdles, **changes), steps=60)


def build_from_fields(s, theme, out):
    """Take the draw list from the record, so that one compilation serves every case."""
    count = 0
    for _ in range(s["hurdle_height"]):
        count = append_sprite(out, count, s["velocity"], s["distance"] << 32, s["distance"] << 32, 48)
    return s["altitude"], count


@pytest.fixture(scope="module")
def programmable_game(hurdles):
    return dataclasses.replace(hurdles, build_draw_list=build_from_fields)


@pytest.mark.parametrize(
    "fields", [{"altitude": 1}, {"velocity": 2}, {"velocity": -1}, {"hurdle_height": MAX_SPRITES + 1}]
)
def test_an_invalid_draw_list_raises(programmable_game, fields):
    envs = GameVectorEnv(programmable_game, False, render_mode="rgb_array")
    envs.reset()
    for distance in (2**31 - 1, -(2**31)):
        envs.core.engine.records["distance"] = distance
        assert len(np.unique(envs.render()[0].reshape(-1, 3), axis=0)) == 2  # only the sky and the ground
    for name, value in fields.items():
        envs.core.engine.records[name] = value
    with pytest.raises(IndexError, match="sprite indices below 2"):
        envs.render()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backgrounds": [np.zeros((10, 64, 3), np.uint8)]}, r"background 0 must be uint8 \(48, 64, 3\)"),
        ({"sprites": [np.zeros((4, 4, 3), np.uint8)]}, "sprite 0 must be uint8"),
        ({"sprites": [np.full((4, 4, 4), 128, np.uint8)]}, "alpha"),
    ],
)
def test_invalid_images_raise(hurdles, changes, message):
    properties = hurdles.configure()
    sheet = dataclasses.replace(properties.load_sprites(), **changes)
    spec = dataclasses.replace(
        hurdles, configure=lambda: dataclasses.replace(properties, load_sprites=lambda: sheet)
    )
    with pytest.raises(ValueError, match=message):
        GameEnv(spec, pixels=True).reset()


def test_game_names_need_no_numba():
    script = "import sys, flappy_gym; print(*flappy_gym.games.get_game_names(), 'numba' in sys.modules)"
    assert run_python("-c", script).stdout.split() == [*GAMES, "False"]
