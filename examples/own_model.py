"""Your own SB3 model through evaluation, saliency and video.

Usage: python examples/own_model.py [STEPS]
"""

import sys

from stable_baselines3 import PPO

import flappy_agents
from flappy_agents import analysis
from flappy_agents.analysis import figures
from flappy_agents.video import record_video

ENV_ID = "FlappyBirdPixels-v0"
ENV_KWARGS = {
    "preprocess": "Crop(0, 400, 56, 248), Subsample(1, 8), Binarise(255), Resize(20, 8), Stack(2)",
    "frame_skip": 2,
}

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 500_000
envs = flappy_agents.make_vec_env(ENV_ID, 32, **ENV_KWARGS)
model = PPO("MlpPolicy", envs, 1e-3, n_steps=64, batch_size=512, n_epochs=4, gamma=0.95, seed=0, device="cpu")
model.learn(steps)

summary = flappy_agents.evaluate(model, max_ticks=5000, env_id=ENV_ID, **ENV_KWARGS).summary()
print(f"mean score: {summary['score']['mean']:.2f} on {summary['games']} unseen courses")

observation = analysis.game_observations(model, ticks=58, env_id=ENV_ID, **ENV_KWARGS)[-1]
figures.maps(observation, {"saliency": analysis.saliency(model, observation)}).savefig("saliency.png")
record_video(model, "model.gif", seconds=3, saliency=True, env_id=ENV_ID, **ENV_KWARGS)
print("wrote saliency.png and model.gif")
