"""The thesis's analyses as functions that return arrays. `flappy_agents.analysis.figures` draws them."""

from flappy_agents.analysis.curves import (
    Collapse,
    collapse,
    compute_seed_interval,
    mean_interval,
    running_reward,
    running_reward_table,
)
from flappy_agents.analysis.exploration import Exploration, exploration
from flappy_agents.analysis.inputs import game_observations, preprocessing_stages
from flappy_agents.analysis.neurons import activation_quartiles, dead_neurons, neuron_weights
from flappy_agents.analysis.perturbation import feature_map, saliency
from flappy_agents.analysis.runs import Run, find_runs, group_runs

__all__ = [
    "Collapse",
    "Exploration",
    "Run",
    "activation_quartiles",
    "collapse",
    "compute_seed_interval",
    "dead_neurons",
    "exploration",
    "feature_map",
    "find_runs",
    "game_observations",
    "group_runs",
    "mean_interval",
    "neuron_weights",
    "preprocessing_stages",
    "running_reward",
    "running_reward_table",
    "saliency",
]
