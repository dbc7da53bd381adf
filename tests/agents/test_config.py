"""Configs, presets, config files and course sets."""

import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flappy_agents import PRESETS, train
from flappy_agents.config.base import apply_overrides
from flappy_agents.config.courses import format_courses, parse_courses
from flappy_agents.config.registry import get_default_preset
from flappy_agents.errors import RunError
from flappy_agents.storage.directory import read_config_file


def read_config(tmp_path, content):
    (tmp_path / "edited.json").write_text(json.dumps(content))
    return read_config_file(tmp_path / "edited.json")


@pytest.mark.parametrize("name", PRESETS)
def test_preset_round_trips_through_a_file(tmp_path, name):
    assert read_config(tmp_path, PRESETS[name].to_dict()) == PRESETS[name]


@pytest.mark.parametrize("content", [{"algorithm": "dqn", "steps": 64}, {"steps": 6.4e1}])
def test_partial_file_takes_the_presets_values(tmp_path, content):
    assert read_config(tmp_path, content | {"preset": "flappy-dqn"}) == PRESETS["flappy-dqn"].replace(steps=64)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"preset": "flappy-dqm", "algorithm": "dqn", "steps": 5}, "unknown preset 'flappy-dqm'"),
        ({"preset": "flappy-dqn", "algorithm": "reinforce"}, "is for algorithm 'dqn'"),
        ({"algorithm": "a3c", "steps": 5}, "not 'a3c'"),
        ({"algorithm": "dqn"}, "steps or games must be set"),
        ({"preset": "flappy-dqn", "format_version": 4}, "format version 4 is newer"),
    ],
)
def test_inconsistent_file_is_rejected(tmp_path, content, message):
    with pytest.raises(RunError, match=f"edited.json: .*{message}"):
        read_config(tmp_path, content)


def test_complete_file_may_have_a_preset_name_of_its_own(tmp_path):
    assert read_config(tmp_path, PRESETS["thesis-A6"].to_dict() | {"preset": "mine"}).init == "he"


def test_length_in_one_unit_replaces_the_other():
    config = apply_overrides(PRESETS["flappy-dqn"], {"games": 5000})
    assert (config.steps, config.games) == (None, 5000)


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("thesis-A6", {"influence": 0.9}, "influence=0.9 has no effect without a heuristic"),
        ("thesis-A0", {"advice_mode": "shaping", "rule": "blend"}, "rule='blend' has no effect"),
        ("thesis-A6", {"decay_steps": 5}, "no effect without final_learning_rate"),
        ("thesis-A6", {"pipe_gap_steps": 5}, "no effect without initial_pipe_gap"),
        ("flappy-dqn", {"observation": "state", "preprocess": "difference"}, "no effect with observation='state'"),
        ("flappy-dqn", {"eval_sampled": True}, "no effect with DQN"),
        ("pixelcopter-dqn", {"pipe_gap": 100}, "pipe_gap is not an option of Pixelcopter"),
        ("pixelcopter-dqn", {"initial_pipe_gap": 200}, "initial_pipe_gap is not an option of Pixelcopter"),
        ("flappy-dqn", {"initial_pipe_gap": 1000}, "initial_pipe_gap must be an integer from 1 to 323"),
        ("flappy-dqn", {"game": "Chess"}, "not 'Chess'"),
        ("flappy-dqn", {"steps": 1.5}, "steps: input should be a valid integer"),
        ("flappy-dqn", {"gamma": object()}, "gamma: input should be a valid number"),
        ("flappy-dqn", {"course": "9-3"}, "course must be"),
        ("flappy-ppo", {"gamma": 1.5}, "gamma: input should be less than or equal to 1"),
        ("flappy-ppo", {"steps": None}, "steps or games must be set"),
        ("flappy-ppo", {"loss_reward": -100}, "loss_reward=-100.0 is canceled by reward_clip"),
        ("flappy-ppo", {"loss_reward": -1}, "loss_reward=-1.0 is canceled by reward_clip"),
        ("flappy-ppo", {"tick_reward": 0.1}, "tick_reward=0.1 is canceled by reward_clip"),
        ("thesis-A6", {"positive_reward": 9, "reward_clip": (-1, 1)}, "positive_reward=9.0 is canceled"),
    ],
)
def test_setting_takes_effect_or_is_rejected(tmp_path, preset, settings, message):
    with pytest.raises(ValueError, match=message):
        PRESETS[preset].replace(**settings)
    with pytest.raises(ValueError, match=message):
        train(dataclasses.replace(PRESETS[preset], **{"steps": 1, "eval_games": 0} | settings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_config_from_its_constructor_is_validated_and_normalized(tmp_path):
    config_class = type(PRESETS["flappy-ppo"])
    with pytest.raises(RunError, match="has no effect without a heuristic"):
        train(config_class(steps=1, influence=0.9), tmp_path)
    train(config_class(steps=1e1, observation="state", n_steps=64, course=range(3), eval_games=0), tmp_path)
    assert read_config_file(tmp_path / "config.json").course == "0-2"


def test_rewards_inside_the_clip_range_or_without_one_are_accepted():
    assert PRESETS["flappy-dqn"].replace(loss_reward=-0.5, tick_reward=0.1).tick_reward == 0.1
    assert PRESETS["flappy-ppo"].replace(loss_reward=-100, reward_clip=None).loss_reward == -100


@pytest.mark.parametrize("device", ["cuda1", "tpu", "cuda:x", "cuda:99"])
def test_invalid_device_is_named(tmp_path, device):
    with pytest.raises(RunError, match=device):
        train(PRESETS["flappy-dqn"].replace(device=device), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("preset", "settings", "last_step"),
    [
        ("thesis-A2", {"game": "pixelcopter"}, "Difference(weight=0.99)"),
        ("flappy-dqn", {"game": "Pixelcopter"}, "Stack(frames=2)"),
        ("pixelcopter-dqn", {"width": 96, "height": 96}, "Stack(frames=3)"),
    ],
)
def test_another_game_or_size_replaces_the_presets_geometry(tmp_path, preset, settings, last_step):
    small = {"games_per_update": 2} if preset.startswith("thesis") else {"buffer_size": 100}
    config = PRESETS[preset].replace(steps=1, n_envs=2, eval_games=1, eval_ticks=9, **settings | small)
    assert config.preprocess.endswith(last_step)
    assert train(config, tmp_path)["conditions"]["env_id"] == "PixelcopterPixels-v0"


def test_default_preset_follows_the_game():
    assert PRESETS[get_default_preset("pixelcopter")].game == "Pixelcopter"
    assert PRESETS[get_default_preset()].game == "FlappyBird"


def test_numpy_values_and_paths_are_accepted(tmp_path):
    config = PRESETS["flappy-dqn"].replace(seed=np.int64(3), course=np.arange(5), start_from=tmp_path)
    assert (config.seed, config.course, config.start_from) == (3, "0-4", str(tmp_path))


@given(st.sets(st.integers(0, 30), min_size=1))
def test_course_sets_round_trip_through_text(courses):
    assert list(parse_courses(format_courses(courses))) == sorted(courses)


def test_largest_course_is_accepted():
    assert PRESETS["flappy-ppo"].replace(course=2**63 - 1).course == 2**63 - 1
    assert format_courses(range(2**63)) == f"0-{2**63 - 1}"


def test_huge_course_sets_are_never_listed():
    assert format_courses(range(2**62)) == f"0-{2**62 - 1}"
    with pytest.raises(RunError, match="at most 1,000,000"):
        parse_courses("0-5,10-99999999999")
