"""Five episodes of random actions."""

import gymnasium as gym
import numpy as np

env = gym.make("flappy_gym:FlappyBirdState-v0")  # add render_mode="human" to watch
rng = np.random.default_rng(0)
env.reset(seed=0)
for episode in range(5):
    step_count, done = 0, False
    while not done:
        flap = rng.random() < 0.08  # a probability of 0.5 would fly into the ceiling
        state, reward, terminated, truncated, info = env.step(flap)
        step_count, done = step_count + 1, terminated or truncated
    print(f"episode {episode}: {step_count} steps, {info['score']} pipes")
    env.reset()
