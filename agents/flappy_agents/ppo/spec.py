"""The registry's entry for PPO."""

from flappy_agents.config.registry import AlgorithmSpec
from flappy_agents.ppo.config import PPOConfig
from flappy_agents.ppo.presets import PRESETS

SPEC = AlgorithmSpec(PPOConfig, "flappy_agents.ppo.adapter:PPOAdapter", PRESETS)
