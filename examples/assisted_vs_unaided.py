"""The thesis's network under REINFORCE, trained with and without advice. Both are evaluated without it.

Usage: python examples/assisted_vs_unaided.py [STEPS]
"""

import sys

from stable_baselines3.common.evaluation import evaluate_policy

from flappy_agents import REINFORCE, make_vec_env

ENV_KWARGS = {"env_id": "FlappyBirdPixels-v0", "preprocess": "difference", "pipe_gap": 150, "frame_skip": 4}
HYPERPARAMETERS = {
    "learning_rate": 6e-4,
    "games_per_update": 32,
    "gamma": 0.85,
    "optimizer": "adam",
    "log_barrier": 0.02,
}
total_steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000

for heuristic in ("gap", None):
    env = make_vec_env(n_envs=32, **ENV_KWARGS)
    model = REINFORCE("ShallowPolicy", env, heuristic=heuristic, influence=0.4, seed=0, **HYPERPARAMETERS)
    model.learn(total_steps)
    mean_return, _ = evaluate_policy(model, make_vec_env(n_envs=50, seed=1000, **ENV_KWARGS), 50)
    print(f"{heuristic or 'no advice'} mean return: {mean_return:.1f}")
