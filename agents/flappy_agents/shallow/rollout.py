"""Stepping only the envs whose episodes are still in progress."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_gym.vector import GameVectorEnv


class RolloutBatch(NamedTuple):
    """A batch of complete episodes. The first five fields have an entry for each step, in time order."""

    episodes: np.ndarray
    logits: np.ndarray
    advice: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    final_infos: list[dict[str, Any]]  # for each episode
    first_episode: int  # the number of episodes before the batch, which sets the advice's decay


def step_active_envs(env: VecEnv, indices: np.ndarray, actions: np.ndarray) -> VecEnvStepReturn:
    """Step the envs in `indices`, and return a row for each. Only the unwrapped native env can skip the others."""
    if isinstance(env, FlappyVecEnv) and isinstance(env.envs, GameVectorEnv):
        return env.step_some(indices, actions)
    all_actions = np.zeros(env.num_envs, np.int64)
    all_actions[indices] = actions
    observations, rewards, dones, infos = env.step(all_actions)
    if isinstance(observations, dict):
        selected: Any = {key: values[indices] for key, values in observations.items()}
    else:
        selected = np.asarray(observations)[indices]
    return selected, rewards[indices], dones[indices], [infos[index] for index in indices]
