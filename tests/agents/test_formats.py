"""Files that each release wrote still load, evaluate, resume and report.

Release f726028 wrote fixtures/format-1.tar.xz, and 9c54598 wrote format-2.tar.xz. They are never regenerated.
Each has an expected.json with what its release computed from the files.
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

from flappy_agents import PPO, REINFORCE, TunedDQN, analysis, evaluate, load, make_vec_env
from flappy_agents.storage.migrations import parse_stored_config

# The flag that extends each run, by its format version and name.
RESUME_FLAGS = {
    (1, "pixel-dqn"): "--steps 960",
    (1, "state-dqn"): "--steps 960",
    (1, "sweep/thesis-A0,returns=full/seed-0"): "--games 100",
    (2, "ppo-dense"): "--steps 2048",  # with a pending update
    (2, "ppo-centered"): "--steps 2048",  # with a pending update
    (2, "ppo-state"): "--steps 2048",
    (2, "dqn"): "--steps 2048",
    (2, "reinforce"): "--games 100",
}
EXPORTS = [(1, "exported.safetensors"), (2, "exported.safetensors")]
format_1, format_2 = (pytest.mark.parametrize("version", [version]) for version in (1, 2))


@pytest.fixture
def expected(tmp_path, version):
    """Extracts the fixtures into tmp_path."""
    with tarfile.open(ROOT / f"tests/fixtures/format-{version}.tar.xz") as archive:
        archive.extractall(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.mark.parametrize(("version", "name"), [*RESUME_FLAGS, *EXPORTS])
def test_agent_loads_and_evaluates(expected, tmp_path, name):
    agent = load(tmp_path / name)
    observations = analysis.game_observations(agent, 60)[-5:]
    np.testing.assert_allclose(agent.logits(observations), expected[name]["logits"], atol=1e-4)
    assert evaluate(agent, 4, 300).steps.tolist() == expected[name]["steps"]


@pytest.mark.parametrize(("version", "name"), RESUME_FLAGS)
def test_run_resumes_as_it_did_in_the_release(expected, run_cli, tmp_path, version, name):
    run = tmp_path / name
    before = (run / "games.csv").read_text()
    run_cli("train", "--resume", "--out", run, *RESUME_FLAGS[version, name].split())
    assert (run / "games.csv").read_text().startswith(before)
    # Rounding differs between CPUs and can change a later episode, so only the next few are compared.
    row_count = len(before.splitlines()) + 4
    pd.testing.assert_frame_equal(
        pd.read_csv(run / "games.csv", nrows=row_count),
        pd.read_csv(io.StringIO(expected[name]["resumed_games_csv"]), nrows=row_count),
    )


@pytest.mark.parametrize(
    ("version", "paths", "labels"),
    [
        (1, ["pixel-dqn", "state-dqn", "sweep"], ["returns=full", "returns=restarted"]),
        (2, ["ppo-dense", "ppo-centered", "ppo-state", "dqn", "reinforce"], []),
    ],
)
def test_runs_are_reported(expected, run_cli, tmp_path, paths, labels):
    run_cli("report", *(tmp_path / path for path in paths), "--out", tmp_path / "report")
    page = (tmp_path / "report/index.html").read_text(encoding="utf-8")
    assert all(text in page for text in paths + labels)


@format_1
def test_finished_sweep_is_not_trained_again(expected, run_cli, tmp_path):
    flags = "--games 60 --games-per-update 20 --n-envs 8 --hidden 4 --decay 0.99 --eval-games 4 --eval-ticks 300"
    flags += " --vary returns full restarted --seeds 0 1"
    preprocess = "Crop(bottom=400), Subsample(16), Binarise(), Difference()"
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("sweep/*/*/*.*")}
    run_cli("sweep", "thesis-A0", *flags.split(), "--preprocess", preprocess, "--out", tmp_path / "sweep")
    assert before
    assert {path: path.stat().st_mtime_ns for path in before} == before


@format_1
@pytest.mark.parametrize(("name", "algorithm"), [("reinforce.zip", REINFORCE), ("tuned-dqn.zip", TunedDQN)])
def test_sb3_zip_loads_and_trains(expected, tmp_path, name, algorithm):
    model = algorithm.load(tmp_path / name, make_vec_env("FlappyBirdState-v0", 4), device="cpu")
    observations = torch.tensor(expected[name]["observations"])
    with torch.no_grad():
        if algorithm is TunedDQN:
            outputs = model.q_net(observations)
        else:
            outputs = model.policy.get_distribution(observations).distribution.probs
    np.testing.assert_allclose(outputs, expected[name]["outputs"], atol=1e-4)
    assert model.learn(100, reset_num_timesteps=False).num_timesteps >= expected[name]["num_timesteps"] + 100


@format_1
@pytest.mark.parametrize("arguments", ["", "255", "value=255,"])
def test_pipeline_with_binarise_after_resize_keeps_its_input(expected, tmp_path, arguments):
    stored = json.loads((tmp_path / "pixel-dqn/config.json").read_text())
    config = parse_stored_config(stored | {"preprocess": f"Resize(36, 36), Binarise({arguments})"})
    actual, resized = (
        gym.make(config.env_id, preprocess=steps).reset(seed=0)[0]
        for steps in (config.preprocess, "Resize(36, 36)")
    )
    red, _, blue = np.moveaxis(resized.astype(int), 2, 0)
    np.testing.assert_array_equal(actual > 0, (red - blue >= 32) | (resized == 255).all(2))


@format_2
def test_copied_config_takes_no_later_settings_from_its_preset(expected, run_cli, tmp_path):
    path = (tmp_path / "ppo-dense/config.json").copy(tmp_path / "copy.json")
    run_cli("train", "--config", path, "--out", tmp_path / "run")
    assert analysis.Run(tmp_path / "run").config == analysis.Run(tmp_path / "ppo-dense").config


@format_2
@pytest.mark.parametrize(("name", "algorithm"), [("ppo.zip", PPO), ("exported.zip", stable_baselines3.PPO)])
def test_ppo_zip_loads(expected, tmp_path, name, algorithm):
    model = algorithm.load(tmp_path / name, device="cpu")
    observations = torch.as_tensor(np.array(expected[name]["observations"], model.observation_space.dtype))
    with torch.no_grad():
        outputs = model.policy.get_distribution(observations).distribution.probs
    np.testing.assert_allclose(outputs, expected[name]["outputs"], atol=1e-4)


@format_2
def test_ppo_zip_trains(expected, tmp_path):
    model = PPO.load(tmp_path / "ppo.zip", make_vec_env("FlappyBirdState-v0", 4), device="cpu")
    assert model.learn(128, reset_num_timesteps=False).num_timesteps == expected["ppo.zip"]["num_timesteps"] + 128


@format_2
@pytest.mark.parametrize("name", ["flappybird.npz", "pixelcopter.npz"])
def test_snapshot_continues_as_it_did_in_the_release(expected, tmp_path, name):
    stored = expected[name]
    envs = gym.make_vec(stored["env_id"], 3, **stored["kwargs"])
    with np.load(tmp_path / name) as snapshot:
        envs.unwrapped.restore(snapshot)
    steps = [envs.step(actions) for actions in stored["actions"]]
    assert [zlib.crc32(step[0]) for step in steps] == stored["checksums"]
    assert [step[1].tolist() for step in steps] == stored["rewards"]
