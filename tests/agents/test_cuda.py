"""DQN on a GPU. Where there is one, the other tests' runs use it too."""

import numpy as np
import pytest
import torch
from helpers import assert_same
from tiny_runs import TINY

from flappy_agents import load, train
from flappy_agents.analysis import Run, saliency
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.training.state import TrainingState

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def get_weights(agent):
    return np.concatenate([value.cpu().numpy().ravel() for value in agent.policy.state_dict().values()])


def test_the_default_device_is_the_gpu(tmp_path):
    assert TrainingState(TINY["dqn"], RunDirectory(tmp_path)).model.device.type == "cuda"


@pytest.mark.parametrize("name", ["dqn", "dqn-state", "dqn-stock"])
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_run_resumes_on_the_other_device(tmp_path, name, first, then):
    config = TINY[name]
    train(config.replace(device=first, steps=config.steps // 2), tmp_path)
    games, before = Run(tmp_path).games, get_weights(load(tmp_path))
    train(config.replace(device=then), tmp_path, resume=True)
    assert Run(tmp_path).games.head(len(games)).equals(games)
    assert 0 < np.abs(get_weights(load(tmp_path)) - before).max() < 0.5


def test_an_agent_is_the_same_on_both_devices(runs):
    agents = [load(runs / "dqn", device=device) for device in ("cpu", "cuda")]
    assert [agent.policy.device.type for agent in agents] == ["cpu", "cuda"]
    assert_same(*map(get_weights, agents))
    frames = np.stack([agents[0].policy.observation_space.sample() for _ in range(8)])
    np.testing.assert_allclose(*(agent.logits(frames) for agent in agents), atol=0.01)
    np.testing.assert_allclose(*(saliency(agent, frames[0]) for agent in agents), atol=1e-6)
