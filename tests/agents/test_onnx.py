"""ONNX export, and the commands in an install without torch."""

import json

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
from helpers import ROOT, assert_same, run_python
from onnx.reference import ReferenceEvaluator
from PIL import Image
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C
from threadpoolctl import ThreadpoolController
from tiny_runs import TINY

from flappy_agents import PRESETS, evaluate, load, train
from flappy_agents.analysis import game_observations, saliency
from flappy_agents.cli import AGENTS_MODULES, COMMANDS, SHARED_MODULES
from flappy_agents.inference.paths import PRETRAINED

BUNDLED_FILES = {name: PRETRAINED[name].with_suffix(".onnx") for name in ("flappy-ppo", "pixelcopter-ppo")}


def run_without_modules(modules, commands, **kwargs):
    """Run commands in a process that cannot import `modules`. Each prints its exit status."""
    script = f"""
import sys
sys.modules.update(dict.fromkeys({list(modules)}))
sys.stderr = sys.stdout
from flappy_agents.cli import main
for command in {commands}:
    if command.split() == ["play"]:
        import pygame
        pygame.display.init()
        pygame.event.post(pygame.event.Event(pygame.QUIT))
    print("\\0", main(command.split()), end="\\0")
"""
    fields = run_python("-c", script, **kwargs).stdout.split("\0")
    return dict(zip(commands, zip(map(int, fields[1::2]), fields[::2], strict=False), strict=True))


def assert_same_policy(path, agent):
    envs = gym.make_vec(agent.env_id, 8, **agent.env_kwargs)
    batches = [envs.reset(seed=0)[0]]
    for _ in range(20):
        batches.append(envs.step(agent.predict(batches[-1])[0])[0])
    exported, observations = load(path), np.concatenate(batches)
    np.testing.assert_allclose(exported.logits(observations), agent.logits(observations), atol=1e-4)
    assert_same(exported.predict(observations), agent.predict(observations))
    assert_same(exported.predict(observations[0]), agent.predict(observations[0]))
    assert_same(evaluate(path, 3, 200).summary(), evaluate(agent, 3, 200).summary())
    assert str(ROOT).encode() not in path.read_bytes()
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize("name", BUNDLED_FILES)
def test_bundled_export_equals_its_checkpoint(name):
    """After a change to a checkpoint, run `make onnx`."""
    assert_same_policy(BUNDLED_FILES[name], load(name))
    assert_same(*(evaluate(agent, 9, 200, deterministic=False).steps for agent in (name, BUNDLED_FILES[name])))


@pytest.mark.parametrize("name", ["dqn", "reinforce", "ppo"])
def test_export_equals_the_torch_agent(run_cli, run_cli_expecting_error, runs, tmp_path, name):
    if not (run := runs / name).exists():
        train(TINY[name].replace(course="0-1"), run := tmp_path / "run")
    run_cli("export", run, path := tmp_path / "agent.onnx")
    assert_same_policy(path, load(run))
    if name == "dqn":
        assert "no action distribution" in run_cli_expecting_error("eval", path, "--sampled")


def test_tracking_network_exports_with_and_without_a_player(tmp_path):
    train(PRESETS["ppo"].replace(steps=2048, n_envs=64, n_steps=32, pipe_gap="90-150", eval_games=0), tmp_path)
    agent = load(tmp_path)
    for column in (-1, 3):
        agent.policy.features_extractor.column = column
        agent.export(path := tmp_path / f"{column}.onnx")
        assert_same_policy(path, agent)


def test_zip_exports_with_the_envs_layout_actions_and_keywords(run_cli, run_cli_expecting_error, tmp_path, pong):
    model = A2C("CnnPolicy", gym.make("PongPixels-v0"), seed=0, device="cpu")
    with torch.no_grad():
        model.policy.action_net.weight.normal_()
    model.save(tmp_path / "model.zip")
    command = ["export", tmp_path / "model.zip", tmp_path / "a.onnx", "--allow-pickle"]
    assert "--env-id" in run_cli_expecting_error(*command)
    run_cli(*command, "--env-id", "PongPixels-v0", "--frame-skip", 2)
    exported = onnx.load(tmp_path / "a.onnx")
    onnx.checker.check_model(exported, full_check=True)
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    envs = gym.make_vec(metadata["env_id"], 5, **json.loads(metadata["env_kwargs"]))
    envs.observation_space.seed(0)
    (logits,) = ReferenceEvaluator(exported).run(
        ["logits"], {"observations": (batch := envs.observation_space.sample())}
    )
    assert (envs.frame_skip, logits.shape) == (2, (5, 3))
    expected = model.policy.get_distribution(model.policy.obs_to_tensor(batch)[0]).distribution.logits
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)


def test_metadata_holds_ranges_and_imports_nothing(run_cli_expecting_error, tmp_path):
    def save_with_metadata(**metadata):
        model = onnx.load(BUNDLED_FILES["flappy-ppo"])
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, tmp_path / "a.onnx")
        return tmp_path / "a.onnx"

    path = save_with_metadata(env_kwargs='{"pipe_gap": {"$range": [90, 151, 1]}}')
    assert load(path).env_kwargs == {"pipe_gap": range(90, 151)}
    assert "--env-id" in run_cli_expecting_error("eval", path)
    assert "observations of shape" in run_cli_expecting_error("eval", path, "--env-id", "FlappyBirdState-v0")
    assert "'$import'" in run_cli_expecting_error(
        "eval", save_with_metadata(env_kwargs='{"a": {"$import": "this"}}')
    )
    assert "--plugin" in run_cli_expecting_error("eval", save_with_metadata(env_id="this:Env-v0"))
    for content in (b"", b"not a network", BUNDLED_FILES["flappy-ppo"].read_bytes()[:5000]):
        path.write_bytes(content)
        assert "is corrupt" in run_cli_expecting_error("eval", path)


def test_unsupported_export_writes_nothing(run_cli_expecting_error, tmp_path, monkeypatch):
    RecurrentPPO("MlpLstmPolicy", gym.make("FlappyBirdState-v0"), device="cpu").save(tmp_path / "lstm.zip")
    monkeypatch.chdir(tmp_path)
    for arguments, message in {
        "lstm.zip a.onnx --allow-pickle --env-id FlappyBirdState-v0": "feedforward",
        "planner a.onnx": "is a heuristic",
        "flappy-ppo a.zip --pipe-gap 120": "only .onnx takes env flags",
        "flappy-ppo a.pt": ".safetensors, .zip or .onnx",
    }.items():
        assert message in run_cli_expecting_error("export", *arguments.split())
    assert [path.name for path in tmp_path.iterdir()] == ["lstm.zip"]


def test_onnx_agent_runs_on_one_blas_thread(monkeypatch):
    controller, thread_counts, run = ThreadpoolController().select(user_api="blas"), [], ReferenceEvaluator.run

    def record_thread_count(*arguments):
        thread_counts.append(min(pool["num_threads"] for pool in controller.info()))
        return run(*arguments)

    monkeypatch.setattr(ReferenceEvaluator, "run", record_thread_count)
    with controller.limit(limits=2):
        evaluate(BUNDLED_FILES["flappy-ppo"], 1, 1)
    assert thread_counts == [1]


def test_onnx_agent_has_saliency():
    # An ONNX model takes integers, and the blur of multiples of 16 needs no rounding.
    observation = game_observations("flappy-ppo", 60)[-1] // 16 * 16
    expected = saliency("flappy-ppo", observation)
    np.testing.assert_allclose(
        saliency(BUNDLED_FILES["flappy-ppo"], observation), expected, atol=1e-3 * expected.max()
    )


def test_window_extra_plays_evaluates_and_watches(run_cli, tmp_path):
    (tmp_path / "a.onnx").write_bytes(BUNDLED_FILES["flappy-ppo"].read_bytes())
    flags = "--games 3 --max-ticks 500"
    evaluations = [f"eval {agent} {flags}" for agent in ("steer", *BUNDLED_FILES)]
    commands = [*evaluations, f"eval a.onnx {flags}", "play", "watch a.onnx --seconds 0.1"]
    commands += [f"watch {agent} --seconds 0.2 --save {agent}.gif" for agent in ("steer", "flappy-ppo")]
    rejected = ["eval flappy-dqn", "watch steer --save a.mp4", "export flappy-ppo b.onnx", "train"]
    results = run_without_modules(AGENTS_MODULES, commands + rejected, cwd=tmp_path)
    assert [results[command][0] for command in commands] == [0] * len(commands), results
    assert [results[command][1] for command in evaluations] == [
        run_cli(*command.split()) for command in evaluations
    ]
    assert Image.open(tmp_path / "flappy-ppo.gif").n_frames == 6
    assert all(results[command][1].endswith("install flappy-gym[agents]\n") for command in rejected), results
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "flappy-ppo.gif", "steer.gif"]


def test_core_install_names_each_commands_extra():
    commands = ["--help", *(f"{name} --help" for name in COMMANDS), "eval steer"]
    results = run_without_modules({*AGENTS_MODULES, *SHARED_MODULES, "pygame"}, commands)
    for name, (_, extras) in COMMANDS.items():
        for status, output in (results["--help"], results[f"{name} --help"]):
            assert (status, f"Needs {extras}." in " ".join(output.split())) == (0, True)
    assert results["eval steer"][1].endswith("install flappy-gym[window]\n")
