"""The PLE engine against the native one. These tests skip unless real PLE is importable."""

import copy
import importlib.util
import os
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import IDS, assert_same, assert_vector_envs_agree, collect_rollout, run_python, sample_actions

from flappy_gym import GAMES
from flappy_gym.heuristics import Adviser
from flappy_gym.wrappers import HeuristicMixing

PLE_SPEC = importlib.util.find_spec("ple")
needs_ple = pytest.mark.skipif(PLE_SPEC is None, reason="PLE is not installed")


def test_missing_ple_error_has_install_hint():
    make = "gymnasium.make('flappy_gym:FlappyBirdState-v0', engine='ple')"
    error = run_python("-c", f"import sys, gymnasium; sys.modules['ple'] = None; {make}", check=False).stderr
    assert "github.com/ntasfi/PyGame-Learning-Environment" in error
    assert "leaves out its images" in error


@needs_ple
@pytest.mark.parametrize("game", GAMES)
def test_engines_agree_on_random_episodes(game):
    """Ten PLE envs share the process. Their policies range from the planner to a held key."""
    actual, expected = (gym.make_vec(f"{game}State-v0", 10, engine=engine) for engine in ("native", "ple"))
    assert_same(actual.reset(seed=0), expected.reset(seed=0))
    planner, rng, episode_count, max_score = Adviser(actual, "planner"), np.random.default_rng(0), 0, 0
    epsilons = np.array([0.01, 0.02, 0.05, 0.05, 0.1, 0.1, 0.2, 0.3, 1, 1])
    flap_probabilities = np.array([0.5] * 6 + [0.1, 0.3, 0.08, 0.9])
    while episode_count < 1000:
        actions = np.where(rng.random(10) < epsilons, rng.random(10) < flap_probabilities, planner())
        assert_same(result := actual.step(actions), expected.step(actions))
        episode_count, max_score = episode_count + result[2].sum(), max(max_score, result[4]["score"].max())
    assert max_score >= 10


@needs_ple
@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("PixelcopterPixels-v0", {"preprocess": "dqn", "width": 100, "height": 60, "fps": 20}),
        ("FlappyBirdState-v0", {"pipe_gap": 170, "course": range(5, 9)}),
    ],
)
def test_engines_agree_under_kwargs_and_wrappers(env_id, kwargs, mode):
    kwargs = kwargs | {
        "frame_skip": 3,
        "rewards": {"tick": 0.1, "positive": 0.3},
        "max_episode_steps": 50,
    }
    actual, expected = (
        HeuristicMixing(
            gym.make_vec(env_id, 3, engine=engine, autoreset_mode=mode, **kwargs), "steer", rule="blend"
        )
        for engine in ("native", "ple")
    )
    assert_vector_envs_agree(actual, expected, np.full((150, 3), 0.1))


@needs_ple
@pytest.mark.parametrize("env_id", IDS)
def test_env_checker_passes(env_id):
    check_env(gym.make(env_id, engine="ple").unwrapped)


@needs_ple
def test_episodes_and_envs_share_no_state():
    used, unused = (gym.make("FlappyBirdPixels-v0", engine="ple", theme="varied") for _ in range(2))
    collect_rollout(used, sample_actions(1, 47), seed=1)
    expected = collect_rollout(unused, sample_actions(0, 70), seed=0)
    assert_same(collect_rollout(used, sample_actions(0, 70), seed=0), expected)
    assert len(np.unique(expected[0][0].reshape(-1, 3), axis=0)) > 10
    assert_same(
        collect_rollout(copy.deepcopy(used), sample_actions(2, 70)), collect_rollout(used, sample_actions(2, 70))
    )


@needs_ple
def test_binarise_is_nearly_equal_on_both_engines():
    kwargs = {"preprocess": "Crop(bottom=400), Binarise()", "theme": "varied"}
    actual, expected = (
        gym.make_vec("FlappyBirdPixels-v0", 30, engine=name, **kwargs) for name in ("native", "ple")
    )
    assert_same(actual.reset(seed=0)[1], expected.reset(seed=0)[1])
    for step in range(45):
        frames = [envs.step([step % 18 == 0] * 30)[0] for envs in (actual, expected)]
        assert (frames[0] != frames[1]).sum((1, 2)).max() < 250


@needs_ple
def test_assigned_pipe_gap_reaches_ple():
    actual, expected = (gym.make_vec("FlappyBirdState-v0", 2, engine=engine) for engine in ("native", "ple"))
    for envs in (actual, expected):
        envs.reset(seed=0, options={"pipe_gap": 60})
        envs.set_attr("pipe_gap", [150, 200])
    gaps = set()
    for actions in sample_actions(0, 150, 2):
        assert_same(actual.step(actions), expected.step(actions))
        assert_same(actual.get_game_state(), state := expected.get_game_state())
        gaps.update(state["next_pipe_bottom_y"] - state["next_pipe_top_y"])
    assert gaps == {60, 150, 200}


@needs_ple
@pytest.mark.parametrize(("theme", "is_black"), [("black", True), ("fixed", False)])
def test_black_theme_clears_the_background(theme, is_black):
    env = gym.make("FlappyBirdPixels-v0", engine="ple", theme=theme)
    for frame, *_ in collect_rollout(env, [0] * 40, seed=0):
        assert frame[:400, 100:160].any() != is_black


@needs_ple
def test_snapshots_are_rejected():
    envs, native = (gym.make_vec("PixelcopterState-v0", 2, engine=engine) for engine in ("ple", "native"))
    envs.reset(seed=0)
    native.reset(seed=0)
    with pytest.raises(ValueError, match="has no snapshots"):
        envs.snapshot()
    with pytest.raises(ValueError, match="has no snapshots"):
        envs.restore(native.snapshot())


@needs_ple
def test_engine_prints_nothing_and_opens_no_display():
    script = """
import gymnasium, os
env = gymnasium.make("flappy_gym:FlappyBirdPixels-v0", engine="ple")
env.reset()
env.step(1)
import pygame
assert not pygame.display.get_init() and not pygame.mixer.get_init() and "SDL_VIDEODRIVER" not in os.environ
"""
    result = run_python("-c", script, env={k: v for k, v in os.environ.items() if not k.startswith("SDL")})
    assert result.stdout + result.stderr == ""


@needs_ple
def test_missing_images_error_has_install_hint(tmp_path):
    shutil.copytree(Path(PLE_SPEC.origin).parent, tmp_path / "ple", ignore=shutil.ignore_patterns("*.png"))
    script = "import gymnasium; gymnasium.make('flappy_gym:FlappyBirdState-v0', engine='ple')"
    assert "installed without its images" in run_python("-c", script, cwd=tmp_path, check=False).stderr


@needs_ple
def test_engines_agree_under_sticky_actions_and_a_range_of_gaps():
    kwargs = {"pipe_gap": range(90, 151), "repeat_action_probability": 0.25}
    for make, actions in (
        (lambda engine: gym.make_vec("FlappyBirdState-v0", 2, engine=engine, **kwargs), sample_actions(0, 200, 2)),
        (lambda engine: gym.make("FlappyBirdState-v0", engine=engine, **kwargs), sample_actions(0, 25)),
    ):
        actual, expected = make("ple"), make("native")
        assert_same(actual.reset(seed=0), expected.reset(seed=0))
        for action in actions:
            assert_same(actual.step(action), expected.step(action))
