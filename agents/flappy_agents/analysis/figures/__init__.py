"""Draws the analyses. A figure shows itself in a notebook, and its `savefig` writes it."""

from flappy_agents.analysis.figures.comparison import learning_curves
from flappy_agents.analysis.figures.curves import exploration_curve, game_curves, gradient_norms, running_rewards
from flappy_agents.analysis.figures.layout import Plot
from flappy_agents.analysis.figures.networks import activation_cdfs, maps, stages, weight_grid

__all__ = [
    "Plot",
    "activation_cdfs",
    "exploration_curve",
    "game_curves",
    "gradient_norms",
    "learning_curves",
    "maps",
    "running_rewards",
    "stages",
    "weight_grid",
]
