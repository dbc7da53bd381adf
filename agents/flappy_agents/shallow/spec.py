"""The registry's entry for REINFORCE."""

from flappy_agents.config.registry import AlgorithmSpec
from flappy_agents.shallow.config import ReinforceConfig
from flappy_agents.shallow.presets import PRESETS

SPEC = AlgorithmSpec(ReinforceConfig, "flappy_agents.shallow.adapter:ReinforceAdapter", PRESETS)
