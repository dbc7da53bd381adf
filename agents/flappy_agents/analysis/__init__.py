"""The thesis's analyses as functions that return arrays. `flappy_agents.analysis.figures` draws them."""

from flappy_agents.analysis.curves import (
    Collapse,
    Exploration,
    collapse,
    compute_seed_interval,
    exploration,
    mean_interval,
    running_reward,
    running_reward_table,
)
from flappy_agents.analysis.inputs import game_observations, preprocessing_stages
from flappy_agents.analysis.networks import (
    activation_quartiles,
    dead_neurons,
    feature_map,
    neuron_weights,
    saliency,
)
from flappy_agents.analysis.runs import Run, find_runs, group_runs
