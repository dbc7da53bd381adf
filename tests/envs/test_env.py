"""The single env: its contract, and the faults of its peers."""

import copy
import functools
import inspect
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from helpers import IDS, assert_same, collect_rollout, run_python, sample_actions

from flappy_gym import GAMES, wrappers
from flappy_gym.env import GameEnv
from flappy_gym.games.flappybird.dynamics import GROUND_ROW
from flappy_gym.heuristics import Adviser
from flappy_gym.preprocess import Binarise
from flappy_gym.vector import GameVectorEnv


@pytest.mark.parametrize("env_id", IDS)
def test_gymnasiums_checker_passes(env_id):
    check_env(gym.make(env_id).unwrapped)


def test_envs_are_independent():
    def make_env(env_id):
        return gym.make(env_id, preprocess="dqn")

    ids, actions = ["FlappyBirdPixels-v0", "PixelcopterPixels-v0"] * 2, sample_actions(0, 200)
    sequential = [collect_rollout(make_env(env_id), actions, seed) for seed, env_id in enumerate(ids)]
    envs = [make_env(env_id) for env_id in ids]
    interleaved = [[env.reset(seed=seed)] for seed, env in enumerate(envs)]
    for action in actions:
        make_env(ids[0]).close()
        for env, results in zip(envs, interleaved, strict=True):
            results += collect_rollout(env, [action])
    assert_same(interleaved, sequential)
    with ThreadPoolExecutor(4) as pool:
        assert_same(
            list(pool.map(lambda seed: collect_rollout(make_env(ids[seed]), actions, seed), range(4))), sequential
        )


@pytest.mark.parametrize("preprocess", [None, "dqn", "difference"])
@pytest.mark.parametrize("game", GAMES)
def test_reset_clears_previous_episodes(game, preprocess):
    used, new = (gym.make(f"{game}Pixels-v0", preprocess=preprocess, theme="varied") for _ in range(2))
    collect_rollout(used, sample_actions(1, 137), seed=9)
    assert_same(
        collect_rollout(used, sample_actions(2, 80), seed=4), collect_rollout(new, sample_actions(2, 80), seed=4)
    )


def test_unseeded_envs_differ():
    assert len({gym.make("FlappyBirdState-v0").reset()[1]["course"] for _ in range(5)}) == 5


@pytest.mark.parametrize(("game", "row", "column"), [("FlappyBird", 268, 74), ("Pixelcopter", 23, 15)])
def test_the_first_frame_shows_the_start(game, row, column):
    env = gym.make(f"{game}Pixels-v0", preprocess="Binarise(), Stack(3)")
    collect_rollout(env, sample_actions(0, 30), seed=0)
    stack = env.reset()[0]
    assert stack[0, row, column] == 1
    assert (stack == stack[0]).all()


@pytest.mark.parametrize("action", [7, 119, -1, 0.7, np.nan, [0, 1], np.zeros((1, 1), int), "1", None])
def test_invalid_action_raises_and_keeps_state(action):
    env, reference = (gym.make("FlappyBirdState-v0", course=0) for _ in range(2))
    env.reset()
    reference.reset()
    with pytest.raises(ValueError, match="0 or 1") as error:
        env.step(action)
    assert repr(action) in str(error.value)
    assert_same(env.step(0), reference.step(0))


@pytest.mark.parametrize("action", [True, np.int8(1), np.uint64(1), np.True_, np.array(1)])
def test_any_integer_is_an_action(action):
    env = gym.make("PixelcopterState-v0")
    env.reset(seed=0)
    assert env.step(action)[0][1] < 0


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        *(({"pipe_gap": gap}, f"1 to 323, not {gap}") for gap in (-50, 0, 100.5, 1000)),
        ({"rewards": {"draw": 1}}, "'loss', 'win', not 'draw'"),
        ({"rewards": {"loss": np.nan}}, "finite number, not nan"),
        ({"rewards": 3}, "must be a dict"),
        ({"frame_skip": 0}, "frame_skip must be an integer from 1"),
        ({"course": -1}, "course must be an integer from 0"),
        ({"course": 2**63}, "course must be an integer from 0"),
        ({"preprocess": "dqn"}, "needs pixels"),
        ({"fps": 60}, "fps must be 30, not 60"),
        ({"render_scale": 9}, "render_scale must be an integer from 1 to 8"),
        ({"engine": "atari"}, "'native', 'ple', not 'atari'"),
        ({"theme": "dark"}, "'varied', 'black', not 'dark'"),
    ],
)
def test_invalid_kwarg_raises(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make("FlappyBirdState-v0", **kwargs)


def test_unknown_kwarg_uses_pythons_message():
    with pytest.raises(TypeError, match="unexpected keyword argument 'pipe_gap'"):
        gym.make("PixelcopterState-v0", pipe_gap=100)


@pytest.mark.parametrize("arguments", [{"options": {"cours": 1}}, {"options": {"course": 0.5}}, {"seed": -1}])
def test_invalid_reset_keeps_state(arguments):
    env, reference = (gym.make("FlappyBirdState-v0") for _ in range(2))
    for each in (env, reference):
        collect_rollout(each, sample_actions(0, 5), seed=0)
    with pytest.raises(ValueError, match=r"cours|seed"):
        env.reset(**{"seed": 1} | arguments)
    assert_same(collect_rollout(env, sample_actions(0, 200)), collect_rollout(reference, sample_actions(0, 200)))


@pytest.mark.parametrize("limit", [5, 1000])
def test_step_after_termination_raises(limit):
    env = gym.make("FlappyBirdState-v0", max_episode_steps=limit)
    with pytest.raises(ResetNeeded, match="reset"):
        env.step(0)
    env.reset(seed=0)
    while not any(env.step(0)[2:4]):
        pass
    if limit == 5:  # Gymnasium's TimeLimit only reports truncation, and the episode has not terminated
        assert env.step(0)[3]
    else:
        with pytest.raises(ResetNeeded, match="has terminated"):
            env.step(0)
    assert env.reset()[1]["score"] == 0


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("game", GAMES)
def test_a_copy_continues_identically(game, clone):
    env = gym.make(f"{game}Pixels-v0", preprocess="dqn")
    collect_rollout(env, sample_actions(0, 15), seed=0)
    assert_same(collect_rollout(clone(env), sample_actions(1, 150)), collect_rollout(env, sample_actions(1, 150)))


@pytest.mark.parametrize("context", multiprocessing.get_all_start_methods())
def test_async_vector_env_equals_native(context):
    make = functools.partial(gym.make, "flappy_gym:PixelcopterPixels-v0", preprocess="dqn")
    native = gym.make_vec("PixelcopterPixels-v0", 2, preprocess="dqn")
    first = native.reset(seed=0)
    workers = gym.vector.AsyncVectorEnv([make] * 2, context=context)
    assert_same(workers.reset(seed=0), first)
    for actions in sample_actions(0, 60, 2):
        assert_same(workers.step(actions), native.step(actions))
    workers.close()


def test_import_has_no_output_or_heavy_dependencies():
    script = """
import os, sys
import gymnasium
before = dict(os.environ)
import flappy_gym
env = gymnasium.make("FlappyBirdPixels-v0", render_mode="rgb_array")
env.reset()
env.step(0)
assert dict(os.environ) == before
assert not {"torch", "pygame", "matplotlib"} & sys.modules.keys()
"""
    process = run_python("-c", script)
    assert process.stdout + process.stderr == ""


def test_default_step_limit_truncates():
    env = gym.make("FlappyBirdState-v0", course=0)
    env.reset()
    planner = Adviser(env, "planner")
    terminations = [env.step(planner()[0])[2:4] for _ in range(10_000)]
    assert terminations == [(False, False)] * 9_999 + [(False, True)]


def test_the_rules_run_without_the_compiler(monkeypatch):
    script = """
import gymnasium
for game in ("FlappyBird", "Pixelcopter"):
    env = gymnasium.make(f"flappy_gym:{game}State-v0", course=3)
    env.reset()
    print([env.step(step % 11 == 0)[0].tolist() for step in range(25)])
"""
    compiled = run_python("-c", script).stdout
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert run_python("-c", script).stdout == compiled


def test_a_torch_scalar_is_an_action():
    torch = pytest.importorskip("torch")
    env = gym.make("PixelcopterState-v0")
    env.reset(seed=0)
    assert env.step(torch.tensor(1))[0][1] < 0
    with pytest.raises(ValueError, match="0 or 1"):
        env.step(torch.tensor(0.5))


def test_ple_kwargs_that_change_nothing_are_accepted():
    kwargs = {"width": 288, "height": 512, "fps": 30, "rewards": {"negative": -7, "win": 9}}
    actual, expected = gym.make("FlappyBirdState-v0", **kwargs), gym.make("FlappyBirdState-v0")
    assert_same(*(collect_rollout(env, sample_actions(0, 200), seed=0) for env in (actual, expected)))


@pytest.mark.parametrize("game", GAMES)
def test_render_scale_enlarges_rendered_frames_only(game):
    env = gym.make(f"{game}Pixels-v0", render_mode="rgb_array", render_scale=3)
    observation = env.reset(seed=0)[0]
    assert_same(env.render(), np.kron(observation, np.ones((3, 3, 1), np.uint8)))
    env.set_wrapper_attr("render_scale", 1)
    assert_same(env.render(), observation)


def test_the_black_theme_changes_only_the_background():
    envs = [gym.make("FlappyBirdPixels-v0", theme=theme) for theme in ("black", "fixed")]
    black, fixed = (collect_rollout(env, [0] * 20, seed=0)[-1][0] for env in envs)
    is_sprite = Binarise()(fixed[None])[0] > 0
    is_sprite[GROUND_ROW:] = True
    assert_same(black, fixed * is_sprite[..., None])


def test_constructors_have_explicit_signatures():
    for cls in (GameEnv, GameVectorEnv):
        assert {"course", "rewards", "frame_skip", "preprocess", "theme"} <= inspect.signature(
            cls
        ).parameters.keys()
    for name in wrappers.__all__:
        parameters = inspect.signature(getattr(wrappers, name)).parameters.values()
        assert all(
            p.annotation is not p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in parameters
        )


@pytest.mark.parametrize(
    ("env_id", "expected"), [("PixelCopter-v0", "PixelcopterPixels-v0"), ("FlappyBird-v0", "FlappyBirdPixels-v0")]
)
def test_a_gym_ple_id_suggests_the_pixel_id(env_id, expected):
    with pytest.raises(gym.error.NameNotFound, match=f"Did you mean: `{expected}`"):
        gym.make(env_id)


def test_importing_the_package_registers_the_ids_of_gym_games():
    script = "import gymnasium, flappy_gym; print(gymnasium.make('Pixelcopter-PLE-v0').observation_space.shape)"
    assert run_python("-c", script).stdout.strip() == "(7,)"
