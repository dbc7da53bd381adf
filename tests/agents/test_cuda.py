"""DQN and PPO on a GPU. Where there is one, the other tests' runs use it too."""

import numpy as np
import pytest
import torch
from helpers import assert_same
from tiny_runs import TINY, assert_same_run

from flappy_agents import load, train
from flappy_agents.analysis import Run, saliency
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.training.state import TrainingState

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

_PPO_CNN = TINY["ppo"].replace(network="cnn", preprocess="dqn", device="auto")
CONFIGS = TINY | {"ppo-cnn": _PPO_CNN, "ppo-cnn-sequential": _PPO_CNN.replace(overlap=False, n_epochs=2)}
PPO_NAMES = ["ppo", "ppo-advice", "ppo-cnn", "ppo-cnn-sequential"]


def get_weights(agent):
    return np.concatenate([value.cpu().numpy().ravel() for value in agent.policy.state_dict().values()])


@pytest.mark.parametrize("name", ["dqn", "ppo-cnn"])
def test_the_default_device_is_the_gpu(tmp_path, name):
    assert TrainingState(CONFIGS[name], RunDirectory(tmp_path)).model.device.type == "cuda"


@pytest.mark.parametrize("name", ["dqn", "dqn-state", "dqn-stock", *PPO_NAMES])
@pytest.mark.parametrize(("first_device", "resume_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_run_resumes_on_the_other_device(tmp_path, name, first_device, resume_device):
    config = CONFIGS[name]
    train(config.replace(device=first_device, steps=config.steps // 2), tmp_path)
    games, before = Run(tmp_path).games, get_weights(load(tmp_path))
    train(config.replace(device=resume_device), tmp_path, resume=True)
    assert Run(tmp_path).games.head(len(games)).equals(games)
    assert 0 < np.abs(get_weights(load(tmp_path)) - before).max() < 0.5


def test_an_agent_is_the_same_on_both_devices(runs):
    agents = [load(runs / "dqn", device=device) for device in ("cpu", "cuda")]
    assert [agent.policy.device.type for agent in agents] == ["cpu", "cuda"]
    assert_same(*map(get_weights, agents))
    frames = np.stack([agents[0].policy.observation_space.sample() for _ in range(8)])
    np.testing.assert_allclose(*(agent.logits(frames) for agent in agents), atol=0.01)
    np.testing.assert_allclose(*(saliency(agent, frames[0]) for agent in agents), atol=1e-6)


@pytest.mark.parametrize("name", PPO_NAMES)
def test_ppo_trained_on_the_gpu_is_the_same_on_both_devices(tmp_path, name):
    train(CONFIGS[name].replace(device="cuda"), tmp_path)
    agents = [load(tmp_path, device=device) for device in ("cpu", "cuda")]
    observations = np.stack([agents[0].policy.observation_space.sample() for _ in range(8)])
    np.testing.assert_allclose(*(agent.logits(observations) for agent in agents), atol=0.01)


@pytest.mark.parametrize("name", ["dqn", *PPO_NAMES])
def test_resumed_run_on_the_gpu_equals_an_unbroken_one(tmp_path, name):
    config = CONFIGS[name].replace(device="cuda")
    train(config, tmp_path / "unbroken")
    train(config.replace(steps=config.steps // 2), tmp_path / "resumed")
    train(config, tmp_path / "resumed", resume=True)
    assert_same_run(tmp_path / "unbroken", tmp_path / "resumed")
