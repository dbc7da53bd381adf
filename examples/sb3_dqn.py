"""Unmodified SB3 DQN on pixels. `flappy-gym train` learns much faster.

Usage: python examples/sb3_dqn.py [STEPS]
"""

import sys

import gymnasium as gym
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

env = gym.make("flappy_gym:PixelcopterPixels-v0", preprocess="dqn", frame_skip=3)
model = DQN("CnnPolicy", env, 5e-4, buffer_size=30_000, gamma=0.9, n_steps=3, target_update_interval=400, seed=0)
model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 30_000)
print("mean return:", evaluate_policy(model, model.get_env(), 20)[0])
