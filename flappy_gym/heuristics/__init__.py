"""Heuristics turn a game's state into advice, which mixing or reward shaping then applies to an agent."""

from flappy_gym.games.spec import NO_ADVICE
from flappy_gym.heuristics.advice import Adviser
from flappy_gym.heuristics.mixing import RULES, compute_influence, compute_shaping_reward, mix
from flappy_gym.heuristics.registry import Heuristic, get_heuristic_names, register_heuristic

__all__ = [
    "NO_ADVICE",
    "RULES",
    "Adviser",
    "Heuristic",
    "compute_influence",
    "compute_shaping_reward",
    "get_heuristic_names",
    "mix",
    "register_heuristic",
]
