"""Record a Minari dataset, clone a policy from it, and fine-tune that. Needs `pip install "minari[arrow]" jax`.

Usage: python examples/minari_cloning.py [planner|human] [STEPS]
"""

import sys

import gymnasium as gym
import minari
import numpy as np
import torch
from gymnasium.utils.play import play

from flappy_agents import PRESETS, evaluate, load, train
from flappy_gym.heuristics import Adviser

player = sys.argv[1] if len(sys.argv) > 1 else "planner"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 4_000_000
config = PRESETS["flappy-ppo"].replace(observation="state", steps=steps, decay_steps=steps, eval_ticks=2000)
config = config.replace(centering_steps=1)  # the input scaling must not change under the cloned weights

env = gym.make(config.env_id, max_episode_steps=300, render_mode="rgb_array", **config.env_kwargs)
collector = minari.DataCollector(env, data_format="arrow")
if player == "human":
    play(collector)  # space flaps, and closing the window ends the recording
else:
    get_advice = Adviser(env, player)
    for seed in range(20):
        collector.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            _, _, terminated, truncated, _ = collector.step(int(np.ravel(get_advice())[0] == 1))
dataset_id = (
    f"flappy/{player}-v{sum(name.startswith(f'flappy/{player}-') for name in minari.list_local_datasets())}"
)
dataset = collector.create_dataset(dataset_id, algorithm_name=player, description=f"FlappyBird played by {player}")
observations = torch.as_tensor(np.concatenate([episode.observations[:-1] for episode in dataset]))
actions = torch.as_tensor(np.concatenate([episode.actions for episode in dataset]))

train(config.replace(steps=1, eval_games=0), "runs/untrained", overwrite=True)  # gives the preset's network
agent = load("runs/untrained")
optimizer = torch.optim.Adam(agent.policy.parameters(), 3e-3)
for batch in torch.randint(len(actions), (1000, 256)):
    _, log_probabilities, _ = agent.policy.evaluate_actions(observations[batch], actions[batch])
    optimizer.zero_grad()
    (-log_probabilities.mean()).backward()
    optimizer.step()
agent.export("cloned.safetensors")
print(f"cloned from {len(actions)} steps: score {evaluate(agent, max_ticks=2000).scores.mean():.2f}")

summary = train(config.replace(start_from="cloned.safetensors"), "runs/fine-tuned", overwrite=True)
print(f"fine-tuned: score {summary['score']['mean']:.2f}")
