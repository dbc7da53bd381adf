"""The registry's entry for DQN."""

from flappy_agents.config.registry import AlgorithmSpec
from flappy_agents.dqn.config import DQNConfig
from flappy_agents.dqn.presets import PRESETS

SPEC = AlgorithmSpec(DQNConfig, "flappy_agents.dqn.adapter:DQNAdapter", PRESETS)
