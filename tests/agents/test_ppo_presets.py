"""The presets with cropped inputs, their networks and their bundled agents."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import stable_baselines3
import torch

from flappy_agents import PRESETS, evaluate, load, make_vec_env, train
from flappy_agents.ppo.features import PREVIOUS_ACTION_COUNT, PlayerCenteredFeatures
from flappy_agents.ppo.policy import DensePolicy

PIXELCOPTER = PRESETS["pixelcopter-ppo"]


def test_centered_features_follow_the_player():
    space = gymnasium.spaces.Box(0, 255, (3, 20, 4), np.uint8)
    frames = torch.zeros((2, *space.shape), dtype=torch.uint8)
    for index, shift in enumerate((0, 3)):
        frames[index, [0, 1, 2], [shift + 6, shift + 7, shift + 9], 1] = 255
        frames[index, :, shift + 12, 1:] = 200
    extractor = PlayerCenteredFeatures(space, column=1)
    features = extractor(frames)
    windows, displacements = features[:, :64].view(2, 16, 4), features[:, 64:66]
    torch.testing.assert_close(windows[0], windows[1])
    assert windows[0, :, 1].nonzero()[:, 0].tolist() == [7, 10]
    torch.testing.assert_close(displacements, torch.tensor([[0.8, 1.6]] * 2))
    torch.testing.assert_close(extractor(frames.float()), features)


def test_training_learns_to_fly_and_to_infer_previous_actions(tmp_path):
    config = PIXELCOPTER.replace(steps=150_000, decay_steps=150_000, n_envs=128, batch_size=256, eval_ticks=1_000)
    assert train(config.replace(device="cpu"), tmp_path)["return"]["mean"] > 20  # random actions return about -5
    agent, env = load(tmp_path), make_vec_env(config.env_id, 256, seed=0, **config.env_kwargs)
    observations = env.reset()
    for _ in range(8):
        observations, *_ = env.step(actions := agent.predict(observations, deterministic=False)[0])
    predictions = agent.policy.compute_features(torch.tensor(observations))[:, -PREVIOUS_ACTION_COUNT]
    assert np.corrcoef(predictions.detach(), actions)[0, 1] > 0.7
    assert not (tmp_path / "actions.txt").exists()
    assert pd.read_csv(tmp_path / "updates.csv")["total_steps"].diff().dropna().unique().tolist() == [128 * 32]


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("flappy-ppo", {"observation": "state"}),
        ("flappy-ppo", {"game": "Pixelcopter"}),
        ("flappy-ppo", {"preprocess": "Subsample(16), Binarise(), Difference()"}),
        ("flappy-ppo", {"preprocess": "Subsample(16)"}),
        ("pixelcopter-ppo", {}),
        ("pixelcopter-ppo", {"observation": "state"}),
        ("pixelcopter-ppo", {"preprocess": "dqn"}),
        ("pixelcopter-ppo", {"preprocess": "dqn", "network": "cnn"}),
    ],
)
def test_presets_train_and_export_with_other_inputs(preset, overrides, tmp_path):
    config = PRESETS[preset].replace(
        steps=96, n_envs=2, n_steps=16, batch_size=16, eval_games=0, device="cpu", **overrides
    )
    train(config, tmp_path / "run")
    agent = load(tmp_path / "run")
    assert isinstance(agent.policy, DensePolicy)
    agent.export(tmp_path / "agent.zip")
    policy = stable_baselines3.PPO.load(tmp_path / "agent.zip", device="cpu").policy
    observations = make_vec_env(agent.env_id, 3, seed=0, **agent.env_kwargs).reset()
    logits = policy.get_distribution(policy.obs_to_tensor(observations)[0]).distribution.logits.detach()
    np.testing.assert_allclose(agent.logits(observations), logits[:, 1] - logits[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"preprocess": "difference"}, "network='dense'"),
        ({"preprocess": "Binarise(255), Stack(4)"}, "network='dense'"),
        ({"network": "cnn"}, "36 pixels"),
        ({"n_steps": 10**9}, "n_envs \\* n_steps"),
        ({"n_steps": 1, "n_envs": 1}, "at least 2"),
        ({"optimizer": "adam", "matrix_lr_scale": 3}, "no effect"),
        ({"optimizer": "adam", "weight_decay": 0.3}, "no effect"),
    ],
)
def test_unusable_settings_are_rejected_before_writing(overrides, message, tmp_path):
    with pytest.raises((ValueError, MemoryError), match=message):
        train(PIXELCOPTER.replace(device="cpu", **overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "minimum_return"), [("flappy-ppo", 78), ("pixelcopter-ppo", 450)])
def test_bundled_agents_play_from_pixels(name, minimum_return):
    agent = load(name)
    assert agent.env_id.endswith("Pixels-v0")
    assert np.median(evaluate(agent, 10, 3_000).returns) >= minimum_return
