"""A plugin for training.py: SB3's own PPO class, with `flappy-ppo`'s env and network.

It has the native vector env and the clipped rewards too. It lacks Muon, sampling by advantage, overlap, input
centering and restarts.
"""

from dataclasses import dataclass
from typing import ClassVar

import stable_baselines3
from stable_baselines3.common.vec_env import VecEnvWrapper

from flappy_agents import PRESETS, AlgorithmSpec, register_algorithm
from flappy_agents.ppo.adapter import SB3_FIELDS, PPOAdapter
from flappy_agents.ppo.config import PPOConfig
from flappy_agents.sb3.recorder import Recorder
from flappy_agents.sb3.serializer import RolloutSerializer

STEPS = 3_000_000


@dataclass(frozen=True, kw_only=True)
class StockConfig(PPOConfig):
    algorithm: ClassVar[str] = "stock-ppo"


class ClipRewards(VecEnvWrapper):
    def __init__(self, env, bounds):
        super().__init__(env)
        self.bounds = bounds

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, rewards.clip(*self.bounds), dones, infos


class StockRecorder(Recorder):
    def _on_step(self):
        infos = [self.locals["infos"][index] for index in self.locals["dones"].nonzero()[0]]
        self.run_logger.add_episodes(infos, self.num_timesteps)
        return True


class StockAdapter(PPOAdapter):
    recorder_class = StockRecorder
    serializer_class = RolloutSerializer

    def create_model(self, env, **kwargs):
        hyperparameters = {name: getattr(self.config, name) for name in SB3_FIELDS}
        return stable_baselines3.PPO(env=ClipRewards(env, self.config.reward_clip), **hyperparameters, **kwargs)


overrides = {"steps": STEPS, "decay_steps": STEPS, "optimizer": "adam", "sample_fraction": 1.0, "overlap": False}
overrides |= {"centering_steps": 0, "restart_fraction": 0.0, "n_envs": 512, "learning_rate": 2e-3, "decay_power": 1}
overrides |= {"batch_size": 1024, "gae_lambda": 0.85, "ent_coef": 0.005, "final_ent_coef": None}
preset = StockConfig(**vars(PRESETS["flappy-ppo"]) | overrides)
register_algorithm(AlgorithmSpec(StockConfig, StockAdapter, {"flappy-stock-ppo": preset}))
