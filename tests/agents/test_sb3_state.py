"""The contract with SB3's private attributes, which only flappy_agents.sb3.serializer sets from outside."""

import numpy as np
import pytest
from stable_baselines3 import A2C, DQN

from flappy_agents import make_vec_env
from flappy_agents.sb3.serializer import COUNTERS


def test_dqn_counters_mean_what_checkpoints_assume():
    env = make_vec_env("FlappyBirdState-v0", 2, max_episode_steps=5)
    model = DQN(
        "MlpPolicy", env, learning_starts=0, train_freq=5, buffer_size=99, exploration_final_eps=0.25
    ).learn(40)
    assert [getattr(model, name) for name in COUNTERS] == [40, 4, 8, 20, 0.25]


@pytest.mark.parametrize(("algorithm", "kwargs"), [(A2C, {}), (DQN, {"buffer_size": 99})])
def test_learn_continues_from_last_obs_without_a_reset(algorithm, kwargs):
    env = make_vec_env("FlappyBirdState-v0", 2)
    model = algorithm("MlpPolicy", env, device="cpu", **kwargs)
    model._last_obs, model._last_episode_starts = env.reset(), np.ones(2, bool)
    env.reset = None
    model.learn(1, reset_num_timesteps=False)
    np.testing.assert_array_equal(model._last_obs, env.unwrapped_envs.get_states())
