"""PPO hyperparameters for RL Zoo: pass it `--gym-packages flappy_gym --conf-file flappy_agents.zoo`."""

from typing import Any

_PPO: dict[str, Any] = {
    "n_envs": 16,
    "n_timesteps": 1_000_000,
    "n_steps": 128,
    "batch_size": 256,
    "n_epochs": 4,
    "gamma": 0.95,
}
_ENV = {"frame_skip": 3, "max_episode_steps": 1000}
_STATE = _PPO | {"policy": "MlpPolicy", "learning_rate": "lin_2e-3", "normalize": True, "env_kwargs": _ENV}
_PIXELS = _PPO | {"policy": "CnnPolicy", "learning_rate": "lin_5e-4", "ent_coef": 0.01}
_FLAPPY_PIXELS = "Crop(0, 400, 56, 272), Subsample(2, 6), Binarise(255), Resize(52, 36), Stack(2)"

hyperparams = {
    "FlappyBirdState-v0": _STATE,
    "PixelcopterState-v0": _STATE,
    "FlappyBirdPixels-v0": _PIXELS | {"env_kwargs": _ENV | {"preprocess": _FLAPPY_PIXELS}},
    "PixelcopterPixels-v0": _PIXELS | {"env_kwargs": _ENV | {"preprocess": "dqn"}},
}
