"""The algorithm registry: the contract of every algorithm, and stock A2C registered from outside."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from tiny_runs import assert_same_run

from flappy_agents import PRESETS, AlgorithmSpec, load, register_algorithm, train
from flappy_agents.analysis import game_observations
from flappy_agents.config import registry
from flappy_agents.errors import RunError

TINY_A2C = {"steps": 800, "n_envs": 4, "eval_games": 3, "eval_ticks": 200, "device": "cpu"}


def unregister_a2c():
    registry.ALGORITHMS.pop("a2c", None)
    registry.PRESETS.pop("flappy-a2c", None)


@pytest.fixture
def a2c():
    runpy.run_path(ROOT / "examples/a2c_plugin.py")
    yield PRESETS["flappy-a2c"].replace(**TINY_A2C)
    unregister_a2c()


@pytest.mark.parametrize("name", list(registry.ALGORITHMS))
@pytest.mark.parametrize("observation", ["pixels", "state"])
def test_registered_algorithm_trains_and_loads(tmp_path, name, observation):
    preset = next(config for config in PRESETS.values() if config.algorithm == name)
    config = preset.replace(steps=1, observation=observation, eval_games=2, eval_ticks=50)
    assert train(config, tmp_path)["games"] == 2
    agent = load(tmp_path)
    observations = game_observations(agent, 30)
    assert agent.config == config
    np.testing.assert_array_equal(
        agent.predict(observations)[0], agent.policy.predict(observations, deterministic=True)[0]
    )


def test_a2c_gets_a_run_directory_eval_and_report(a2c, run_cli, tmp_path):
    run_cli(
        "train", "flappy-a2c", "--steps", 800, "--n-steps", 4, "--n-envs", 4, "--eval-games", 3, "--out", tmp_path
    )
    assert json.loads((tmp_path / "config.json").read_text())["n_steps"] == 4
    assert len(pd.read_csv(tmp_path / "games.csv")) > 10
    assert json.loads(run_cli("eval", tmp_path, "--games", 5, "--json"))["games"] == 5
    run_cli("report", tmp_path)
    assert tmp_path.name in (tmp_path / "report/index.html").read_text(encoding="utf-8")


def test_a2c_resumes_exactly(a2c, tmp_path, monkeypatch):
    monkeypatch.setattr("flappy_agents.sb3.recorder.LOG_INTERVAL_STEPS", 96)
    train(a2c, tmp_path / "uninterrupted")
    train(a2c.replace(steps=320), tmp_path / "resumed")
    reports = []
    train(a2c, tmp_path / "resumed", resume=True, on_progress=reports.append)
    assert reports[0].steps == 320
    assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_run_of_an_absent_algorithm_names_it(a2c, tmp_path):
    train(a2c.replace(steps=1), tmp_path)
    unregister_a2c()
    with pytest.raises(RunError, match=r"not 'a2c'"):
        load(tmp_path)


def test_name_cannot_be_registered_twice(a2c):
    with pytest.raises(ValueError, match="'a2c' is already registered"):
        register_algorithm(AlgorithmSpec(type(a2c), "unused:Adapter"))
