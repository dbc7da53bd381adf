"""`snapshot` and `restore`."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same, collect_rollout, sample_actions


def make_envs(game="FlappyBird", num_envs=3, **kwargs):
    envs = gym.make_vec(
        f"{game}Pixels-v0", num_envs, **{"preprocess": "Subsample(4), Grayscale(), Stack(2)"} | kwargs
    )
    envs.reset(seed=0)
    for actions in sample_actions(0, 10, num_envs):
        envs.step(actions)
    return envs


def assert_continue_identically(actual, expected):
    for actions in sample_actions(1, 100, 3):
        assert_same(actual.step(actions), expected.step(actions))


@pytest.mark.parametrize("game", ["FlappyBird", "Pixelcopter"])
def test_a_restored_env_continues_identically(game, tmp_path):
    envs = make_envs(game, course=[5, 1, 7])
    np.savez(tmp_path / "snapshot.npz", allow_pickle=False, **envs.snapshot())
    restored = gym.make_vec(envs.spec)
    with np.load(tmp_path / "snapshot.npz") as snapshot:
        restored.restore(snapshot)
    assert_continue_identically(restored, envs)


def test_a_snapshot_holds_the_assigned_gap():
    envs, restored = make_envs(), make_envs()
    envs.pipe_gap = 150
    restored.restore(envs.snapshot())
    assert restored.pipe_gap == 150
    assert_continue_identically(restored, envs)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"pipe_gap": 200}, "snapshot has pipe_gap=200, expected 100"),
        ({"frame_skip": 2}, "frame_skip=2, expected 1"),
        ({"preprocess": "Subsample(4), Binarise(), Stack(2)"}, "preprocess=.*Binarise"),
        ({"course": range(4)}, r"course=range\(0, 4\), expected None"),
        ({"rewards": {"loss": -1}}, "rewards="),
        ({"max_episode_steps": 50}, "max_episode_steps=50"),
        ({"theme": "varied"}, "theme=varied"),
        ({"num_envs": 2}, "num_envs=2"),
        ({"game": "Pixelcopter"}, "game=Pixelcopter"),
    ],
)
def test_restore_names_a_different_keyword(kwargs, message):
    envs = make_envs()
    expected = envs.snapshot()
    with pytest.raises(ValueError, match=message):
        envs.restore(make_envs(**kwargs).snapshot())
    assert_same(envs.snapshot(), expected)


@pytest.mark.parametrize(
    ("game", "name", "corrupt"),
    [
        ("Pixelcopter", "slabs", lambda array: np.full_like(array, 120)),
        ("Pixelcopter", "width", lambda array: array * 0),
        ("FlappyBird", "x", lambda array: array * np.nan),
        ("FlappyBird", "next_pipe_gap", lambda array: -array),
        ("FlappyBird", "history0", lambda array: array[:, :1]),
        ("FlappyBird", "y", lambda array: array + 0.5),
        ("FlappyBird", "kwargs", lambda array: array[:9]),
    ],
)
def test_restore_rejects_a_corrupt_snapshot(game, name, corrupt):
    envs = make_envs(game)
    expected = envs.snapshot()
    with pytest.raises(ValueError, match="snapshot"):
        envs.restore(expected | {name: corrupt(expected[name]), "score": expected["score"] + 1})
    assert_same(envs.snapshot(), expected)


def convert_to_format_1(snapshot):
    later_keys = ("kwargs", "next_pipe_gap", "width", "height", "fps", "won")
    snapshot = {key: array for key, array in snapshot.items() if key not in later_keys}
    if "slab_x" in snapshot:
        snapshot |= {"slab_x": snapshot["slab_x"][:, :61], "slab_y": snapshot["slab_y"][:, :15].astype(np.int8)}
    return snapshot


@pytest.mark.parametrize(("game", "kwargs"), [("FlappyBird", {"pipe_gap": 200}), ("Pixelcopter", {"fps": 60})])
def test_a_format_1_snapshot_restores(game, kwargs):
    envs, restored = make_envs(game), make_envs(game)
    restored.reset(seed=9)
    snapshot = convert_to_format_1(envs.snapshot())
    restored.restore(snapshot)
    assert_continue_identically(restored, envs)
    with pytest.raises(ValueError, match=f"snapshot has {next(iter(kwargs))}="):
        make_envs(game, **kwargs).restore(snapshot)


@pytest.mark.parametrize(
    "convert", [lambda snapshot: snapshot, dict, lambda value: pickle.loads(pickle.dumps(value))]
)
@pytest.mark.parametrize("game", ["FlappyBird", "Pixelcopter"])
def test_a_single_env_restores_a_snapshot_repeatedly(game, convert):
    env, new_env = (
        gym.make(f"{game}Pixels-v0", preprocess="dqn", repeat_action_probability=0.25).unwrapped for _ in range(2)
    )
    collect_rollout(env, sample_actions(0, 5), seed=0)
    snapshot = convert(env.snapshot())
    expected = collect_rollout(env, sample_actions(1, 150))
    for target in (env, env, new_env):
        target.restore(snapshot)
        assert_same(collect_rollout(target, sample_actions(1, 150)), expected)


def test_a_single_envs_snapshot_holds_whether_the_episode_has_terminated():
    env = gym.make("FlappyBirdState-v0").unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.snapshot()
    env.reset(seed=0)
    first = env.snapshot()
    while not env.step(0)[2]:
        pass
    last = env.snapshot()
    env.restore(first)
    assert env.step(0)[0][0] == 248
    env.restore(last)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(ValueError, match="read-only"):
        first["y"][0] = 0
    with pytest.raises(ValueError, match="frame_skip=1, expected 2"):
        gym.make("FlappyBirdState-v0", frame_skip=2).unwrapped.restore(first)


def test_each_array_has_a_row_for_each_env():
    """PPO's restarts copy rows between envs."""
    envs = gym.make_vec("FlappyBirdPixels-v0", 3, preprocess="dqn", repeat_action_probability=0.25)
    envs.reset(seed=0)
    assert {len(array) for name, array in envs.snapshot().items() if name != "kwargs"} == {3}
