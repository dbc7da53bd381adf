"""Files that release 9c54598 wrote still load, evaluate, resume and report.

fixtures/format-2.tar.xz is never regenerated. Its expected.json holds what that release computed from the files.
"""

import io
import json
import tarfile
import zlib

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import stable_baselines3
import torch
from helpers import ROOT

from flappy_agents import PPO, analysis, evaluate, load, make_vec_env

# The first two PPO runs have a pending update.
RUNS = ["ppo-dense", "ppo-centered", "ppo-state", "dqn", "reinforce"]


@pytest.fixture
def expected(tmp_path):
    """Extracts the fixtures into tmp_path."""
    with tarfile.open(ROOT / "tests/fixtures/format-2.tar.xz") as archive:
        archive.extractall(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.mark.parametrize("name", [*RUNS, "exported.safetensors"])
def test_agent_loads_and_evaluates(expected, tmp_path, name):
    agent = load(tmp_path / name)
    observations = analysis.game_observations(agent, 60)[-5:]
    np.testing.assert_allclose(agent.logits(observations), expected[name]["logits"], atol=1e-4)
    assert evaluate(agent, 4, 300).steps.tolist() == expected[name]["steps"]


@pytest.mark.parametrize("name", RUNS)
def test_run_resumes_as_it_did_in_the_release(expected, run_cli, tmp_path, name):
    run = tmp_path / name
    before = (run / "games.csv").read_text()
    run_cli("train", "--resume", "--out", run, *(["--games", 100] if name == "reinforce" else ["--steps", 2048]))
    assert (run / "games.csv").read_text().startswith(before)
    # Rounding differs between CPUs and can change a later episode, so only the next few are compared.
    row_count = len(before.splitlines()) + 4
    pd.testing.assert_frame_equal(
        pd.read_csv(run / "games.csv", nrows=row_count),
        pd.read_csv(io.StringIO(expected[name]["resumed_games_csv"]), nrows=row_count),
    )


def test_copied_config_takes_no_later_settings_from_its_preset(expected, run_cli, tmp_path):
    path = (tmp_path / "ppo-dense/config.json").copy(tmp_path / "copy.json")
    run_cli("train", "--config", path, "--out", tmp_path / "run")
    assert analysis.Run(tmp_path / "run").config == analysis.Run(tmp_path / "ppo-dense").config


def test_runs_are_reported(expected, run_cli, tmp_path):
    run_cli("report", *(tmp_path / name for name in RUNS), "--out", tmp_path / "report")
    page = (tmp_path / "report/index.html").read_text(encoding="utf-8")
    assert all(name in page for name in RUNS)


@pytest.mark.parametrize(("name", "algorithm"), [("ppo.zip", PPO), ("exported.zip", stable_baselines3.PPO)])
def test_sb3_zip_loads(expected, tmp_path, name, algorithm):
    model = algorithm.load(tmp_path / name, device="cpu")
    observations = torch.as_tensor(np.array(expected[name]["observations"], model.observation_space.dtype))
    with torch.no_grad():
        outputs = model.policy.get_distribution(observations).distribution.probs
    np.testing.assert_allclose(outputs, expected[name]["outputs"], atol=1e-4)


def test_ppo_zip_trains(expected, tmp_path):
    model = PPO.load(tmp_path / "ppo.zip", make_vec_env("FlappyBirdState-v0", 4), device="cpu")
    assert model.learn(128, reset_num_timesteps=False).num_timesteps == expected["ppo.zip"]["num_timesteps"] + 128


@pytest.mark.parametrize("name", ["flappybird.npz", "pixelcopter.npz"])
def test_snapshot_continues_as_it_did_in_the_release(expected, tmp_path, name):
    stored = expected[name]
    envs = gym.make_vec(stored["env_id"], 3, **stored["kwargs"])
    with np.load(tmp_path / name) as snapshot:
        envs.unwrapped.restore(snapshot)
    steps = [envs.step(actions) for actions in stored["actions"]]
    assert [zlib.crc32(step[0]) for step in steps] == stored["checksums"]
    assert [step[1].tolist() for step in steps] == stored["rewards"]
