"""Draws the analyses. A figure shows itself in a notebook, and its `savefig` writes it."""

from flappy_agents.analysis.figures.curves import (
    exploration_curve,
    game_curves,
    gradient_norms,
    learning_curves,
    running_rewards,
)
from flappy_agents.analysis.figures.layout import Plot
from flappy_agents.analysis.figures.networks import activation_cdfs, maps, stages, weight_grid
