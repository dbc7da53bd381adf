"""Stable-Baselines3's PPO on the native vector env.

Usage: python examples/libraries/sb3_ppo.py [STEPS]
"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from flappy_agents import make_vec_env

env = VecNormalize(make_vec_env("FlappyBirdState-v0", n_envs=32, frame_skip=3, max_episode_steps=1000))
model = PPO("MlpPolicy", env, 2e-3, n_steps=64, batch_size=256, n_epochs=4, gamma=0.95, seed=0)
model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 300_000)

env.training = False
env.seed(1000)
print("mean return:", evaluate_policy(model, env, 32)[0])
