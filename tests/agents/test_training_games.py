"""Configs and run directories of a game with three actions, negative rewards and wins."""

import dataclasses

import pandas as pd
import pytest
from tiny_runs import TINY, assert_same_run

from flappy_agents import PRESETS, load, train
from flappy_agents.config.registry import get_default_preset
from flappy_agents.storage.checkpoint import Checkpoint
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.storage.logs import RunLogger

pytestmark = pytest.mark.usefixtures("pong")


def test_game_without_a_preset_gets_the_general_one():
    assert [get_default_preset(game) for game in ("pong", "flappybird", None)] == ["ppo", *["flappy-ppo"] * 2]


def test_plugins_game_inherits_nothing_that_suits_only_flappybird():
    config = PRESETS["flappy-ppo"].replace(game="Pong")
    assert (config.frame_skip, config.reward_clip, config.initial_logit) == (1, None, 0)
    assert "Binarise" not in config.preprocess
    assert PRESETS["flappy-dqn"].replace(game="Pong", frame_skip=3).frame_skip == 3
    assert PRESETS["flappy-dqn"].replace(game="Pixelcopter").reward_clip == (-1, 1)
    assert PRESETS["ppo"].replace(game="Pong") == dataclasses.replace(PRESETS["ppo"], game="Pong")


def test_rewards_reach_the_env_or_are_rejected():
    config = PRESETS["flappy-ppo"].replace(game="Pong", win_reward=9, negative_reward=-2)
    assert config.env_kwargs["rewards"].items() >= {"win": 9, "negative": -2}.items()
    with pytest.raises(ValueError, match=r"win_reward=9\.0 is canceled"):
        config.replace(reward_clip=(-2, 2))
    with pytest.raises(ValueError, match=r"win_reward=9\.0 has no effect in FlappyBird"):
        PRESETS["thesis-A6"].replace(win_reward=9)


@pytest.mark.parametrize("name", ["ppo-advice", "dqn-state"])
def test_run_logs_wins_and_is_ranked_by_return(tmp_path, name, monkeypatch):
    monkeypatch.setattr("flappy_agents.sb3.recorder.LOG_INTERVAL_STEPS", 96)
    config = TINY[name].replace(game="Pong", heuristic=None, frame_skip=50, max_episode_steps=90, steps=1600)
    reports, run = [], tmp_path / "uninterrupted"
    train(config, run, on_progress=reports.append)
    episodes, progress = (pd.read_csv(run / log) for log in ("games.csv", "progress.csv"))
    assert len(episodes) > 10
    assert episodes["won"].tolist() == (episodes["score"] == 21).astype(int).tolist()
    assert episodes["return"].min() <= progress["return"].iloc[-1] <= episodes["return"].max()
    assert reports[-1].format_figures().startswith(f"return {progress['return'].iloc[-1]:.2f}  wins ")
    best_score = Checkpoint.read(run / "checkpoints/best.safetensors").metadata["score"]
    assert best_score == pytest.approx(pd.read_csv(run / "updates.csv")["return"].max())
    assert RunDirectory(run).read_progress() == tuple(episodes[["total_steps", "game"]].iloc[-1])
    assert load(run).policy.action_space.n == 3
    if name == "dqn-state":
        assert set((run / "actions.txt").read_text()) == set("012\n")
    train(config.replace(steps=640), tmp_path / "resumed")
    train(config, tmp_path / "resumed", resume=True)
    assert_same_run(run, tmp_path / "resumed")


def test_evaluations_play_whole_matches(tmp_path):
    config = TINY["dqn-state"].replace(game="Pong", steps=80, eval_every=80, validation_games=2, eval_ticks=20_000)
    train(config.replace(eval_games=0), tmp_path)
    (row,) = pd.read_csv(tmp_path / "evaluations.csv").to_dict("records")
    assert (row["win_rate"], row["return"]) == (0, row["score"] - 21 - 5)
    assert Checkpoint.read(tmp_path / "checkpoints/best.safetensors").metadata["score"] == row["return"]


def test_win_rate_is_over_the_complete_episodes(tmp_path):
    logger = RunLogger(RunDirectory(tmp_path), 4, can_win=True)
    outcomes = [(True, False, 10), (False, False, -6), (False, True, 2), (True, False, 14)]
    infos = [
        {"won": won, "TimeLimit.truncated": truncated, "episode": {"l": 1, "r": total}, "score": 3, "course": 0}
        for won, truncated, total in outcomes
    ]
    logger.add_episodes(infos, 4)
    logger.add_progress(4, 0, (100, 100))
    assert logger.progress.items() >= {"score": 3, "return": 5, "win_rate": 0.5}.items()


def test_gap_range_and_sticky_actions_reach_the_env_and_resume(tmp_path):
    config = TINY["dqn-state"].replace(pipe_gap=range(90, 151), repeat_action_probability=0.25, max_episode_steps=9)
    train(config, tmp_path / "uninterrupted")
    states = Checkpoint.read(tmp_path / "uninterrupted/checkpoints/latest.safetensors").arrays["replay"]
    gaps = states["observations"][..., 4] - states["observations"][..., 3]
    assert 90 <= gaps.min() < 100 < 140 < gaps.max() <= 150
    assert RunDirectory(tmp_path / "uninterrupted").read_config().pipe_gap == "90-150"
    assert load(tmp_path / "uninterrupted").env_kwargs["repeat_action_probability"] == 0.25
    train(config.replace(steps=400), tmp_path / "resumed")
    train(config, tmp_path / "resumed", resume=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize("settings", [{"pipe_gap": gap} for gap in ("150-90", "90-999", "wide", range(90, 150, 2))])
def test_invalid_gap_range_is_rejected(settings):
    with pytest.raises(ValueError, match="pipe_gap"):
        PRESETS["flappy-dqn"].replace(**settings)


def test_curriculum_needs_one_final_gap():
    with pytest.raises(ValueError, match="needs one final pipe_gap"):
        PRESETS["flappy-dqn"].replace(pipe_gap="90-150", initial_pipe_gap=200)
