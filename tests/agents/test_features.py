"""Scaling of state vectors."""

import pytest
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import VecNormalize

from flappy_agents import PPO, REINFORCE, ShallowPolicy, TunedDQN, make_vec_env
from flappy_agents.features import ScaledFeatures


@pytest.mark.parametrize("norm_obs", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "policy", "kwargs"),
    [
        (PPO, "MlpPolicy", {}),
        (REINFORCE, "MlpPolicy", {}),
        (A2C, ShallowPolicy, {}),
        (TunedDQN, "MlpPolicy", {"buffer_size": 10, "policy_kwargs": {"features_extractor_class": ScaledFeatures}}),
    ],
)
def test_observations_are_scaled_once_inside_vec_normalize(algorithm, policy, kwargs, norm_obs, tmp_path):
    env = VecNormalize(make_vec_env("FlappyBirdState-v0", 8, seed=0), norm_obs=norm_obs)
    observations = torch.as_tensor(env.reset())
    expected = observations if norm_obs else ScaledFeatures(env.observation_space)(observations)
    model = algorithm(policy, env, device="cpu", **kwargs)
    model.save(tmp_path / "model")
    for candidate in (model, *(algorithm.load(tmp_path / "model", other, "cpu") for other in (None, env))):
        extractor = next(module for module in candidate.policy.modules() if isinstance(module, ScaledFeatures))
        torch.testing.assert_close(extractor(observations), expected)
