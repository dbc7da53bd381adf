"""A custom heuristic assists SB3's PPO. Its influence decays with each episode, and evaluation uses no advice.

Usage: python examples/custom_heuristic_ppo.py [STEPS]
"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from flappy_agents import FlappyVecEnv, make_vec_env
from flappy_agents.features import ScaledFeatures
from flappy_gym.wrappers import HeuristicMixing


def stay_in_the_gap(state):
    y, _, _, top, bottom = state[:5]
    if y > bottom - 45:
        return 1
    return 0 if y < top + 40 else None  # None means no advice


ENV_KWARGS = {"pipe_gap": 150, "frame_skip": 3}
envs = gym.make_vec("FlappyBirdState-v0", 32, autoreset_mode="SameStep", **ENV_KWARGS)
envs = HeuristicMixing(envs, stay_in_the_gap, influence=0.5, decay=0.998, rule="blend", actions="discrete")

policy_kwargs = {"features_extractor_class": ScaledFeatures}
model = PPO("MlpPolicy", FlappyVecEnv(envs), 2e-3, n_steps=64, batch_size=256, policy_kwargs=policy_kwargs, seed=0)
model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 150_000)
eval_env = make_vec_env("FlappyBirdState-v0", 20, seed=1000, **ENV_KWARGS)
print("mean return:", evaluate_policy(model, eval_env, 20)[0])
