"""Sweeps, reports and analyses of a game with three actions and wins."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from tiny_runs import TINY

from flappy_agents import analysis, load, train
from flappy_agents.analysis import figures
from flappy_agents.report import sections, write_report
from flappy_agents.sweep import write_summary


@pytest.fixture(scope="module")
def pong_run(pong, tmp_path_factory):
    settings = {"frame_skip": 20, "preprocess": "Grayscale(), Stack(1)", "eval_every": 400, "eval_ticks": 2000}
    train(TINY["dqn"].replace(game="Pong", validation_games=2, **settings), path := tmp_path_factory.mktemp("pong"))
    return path


def copy_run(source, target, gamma, mean_return, win_rate):
    shutil.copytree(source, target)
    results = {"return": {"mean": mean_return}, "win_rate": {"mean": win_rate}}
    for name, changes in (("config.json", {"gamma": gamma}), ("evaluation.json", results)):
        (target / name).write_text(json.dumps(json.loads((target / name).read_text()) | changes))


def test_configurations_are_ranked_by_return_and_then_win_rate(pong_run, tmp_path, monkeypatch):
    for name, *values in (("a", 0.1, -3, 0.75), ("b", 0.2, 5, 0.25), ("c", 0.3, 5, 0.5)):
        copy_run(pong_run, tmp_path / name / "seed-0", *values)
    monkeypatch.setattr(sections, "draw_best_run", lambda *_: [])
    page = write_report([tmp_path], tmp_path / "report").read_text(encoding="utf-8")
    assert re.findall(r"<td>(\w)<br>.*\n<td>1<td>.*<td>(\d+)\n", page) == [("c", "50"), ("b", "25"), ("a", "75")]
    assert "The best run: c/seed-0" in page
    assert "per crash" not in page
    rows = write_summary(tmp_path)
    assert [(row["win_rate"], row["score_per_crash"]) for row in rows] == [(0.75, None), (0.25, None), (0.5, None)]


def test_report_has_the_evaluations_and_the_maps(pong_run, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "VIDEO_SECONDS", 0.2)
    write_report([pong_run], tmp_path)
    assert {"evaluation-curves.png", "saliency.png", "agent.gif"} <= {path.name for path in tmp_path.iterdir()}
    run = analysis.Run(pong_run)
    figure = figures.learning_curves({"pong": [run.evaluations]}, "evaluation")
    assert [panel.get_ylabel() for panel in figure.axes] == ["evaluation return per episode", "evaluation win rate"]
    np.testing.assert_allclose(figure.axes[0].lines[-1].get_xydata(), run.evaluations[["total_steps", "return"]])
    figure = figures.learning_curves({"pong": [run.progress], "copter": [analysis.Run(runs / "dqn").progress]})
    assert [panel.get_ylabel().split()[1] for panel in figure.axes[::2]] == ["score", "return", "win"]


def test_map_follows_the_probabilities_of_all_actions(pong_run):
    agent = load(pong_run)
    observation = analysis.game_observations(agent, 40)[-1]
    scores = analysis.feature_map(agent, observation)
    perturbed = observation.copy()
    perturbed.flat[scores.argmax()] = 0
    with torch.no_grad():
        tensor = agent.policy.obs_to_tensor(np.stack([observation, perturbed]))[0]
        before, after = agent.policy.q_net(tensor).double().softmax(1).numpy()
    assert len(before) == 3
    assert scores.max() > 0
    assert scores.max() == pytest.approx(0.25 * np.sum((before - after) ** 2), rel=0.02)


def test_exploration_counts_characters_and_not_bytes():
    actions = [f"{chr(48 + 100)}2".encode(), f"{chr(48 + 100)}1".encode(), b"01"]
    assert analysis.exploration(actions).distinct.tolist() == [1, 2, 3]


def test_learning_curve_starts_at_the_first_complete_episode(pong_run):
    assert (pd.read_csv(pong_run / "progress.csv")["games"] == 0).any()
    progress = analysis.Run(pong_run).progress
    assert progress["games"].min() > 0
    assert progress["return"].max() < -10
