"""The curves of the thesis and of the DQN report."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from flappy_agents.analysis.curves import MIN_INTERVAL_SEEDS, collapse, compute_bin_means, compute_seed_interval
from flappy_agents.analysis.exploration import Exploration
from flappy_agents.analysis.figures.layout import Plot, add_legend, create_panels, label_panel

MAX_POINTS = 1000


def running_rewards(groups: Mapping[str, Sequence[np.ndarray]]) -> Plot:
    """Draw a panel for each configuration: every seed with its peak marked, and their mean.

    Args:
        groups: For each configuration's name, each seed's `running_reward`.

    Returns:
        The figure. The mean of five or more seeds has a 95% interval.
    """
    column_count = 2 if len(groups) == 4 else min(len(groups), 3)
    figure, panels = create_panels(len(groups), column_count, (max(4, 8 / column_count), 3))
    for panel, (name, curves) in zip(panels, groups.items(), strict=True):
        for curve in curves:
            x, result = _downsample_indices(len(curve)), collapse(curve)
            panel.plot(x, curve[x], color="0.55", linewidth=0.7)
            panel.plot(result.episode, result.peak, "v", color="C3", markersize=5, zorder=3)
        x = _downsample_indices(min(map(len, curves)))
        _plot_confidence_band(panel, x, np.stack([curve[x] for curve in curves]))
        label_panel(panel, name, "blocks of 20 episodes", "running reward").set_ylim(bottom=0)
    return figure


def game_curves(
    series: Mapping[str, Sequence[Mapping[str, ArrayLike]]], random: Mapping[str, float], of: str
) -> Plot:
    """Draw the DQN report's figures: length and return against episode number, beside a random policy's means.

    Args:
        series: For each name and each seed, the "steps" and the "return" of its episodes, as in `Run.games`.
        random: The mean "steps" and "return" of a uniform random policy.
        of: The word for the x axis, such as "training".

    Returns:
        The figure. The mean of five or more seeds has a 95% interval, and fewer are drawn as well.
    """
    figure, panels = create_panels(2, 2, (5, 3))
    for panel, key, label in zip(panels, ("steps", "return"), ("episode length (steps)", "return"), strict=True):
        lines = []
        for seeds in series.values():
            columns = [np.asarray(episodes[key]) for episodes in seeds]
            length = min(map(len, columns))
            x, means = compute_bin_means([column[:length] for column in columns])
            lines.append(line := _plot_confidence_band(panel, x, means))
            if len(means) < MIN_INTERVAL_SEEDS:
                panel.plot(x, means.T, color=line.get_color(), alpha=0.3, linewidth=0.7)
        lines.append(panel.axhline(random[key], color="0.3", linestyle=":"))
        label_panel(panel, "", f"{of} episode", label)
    add_legend(figure, lines, [*series, "random agent"])
    return figure


def exploration_curve(result: Exploration) -> Plot:
    """Draw the number of distinct action prefixes against episodes.

    Args:
        result: The result of `exploration`.

    Returns:
        The figure.
    """
    figure, (panel,) = create_panels(1, 1, (7, 3.2))
    x = _downsample_indices(len(result.distinct))
    panel.plot(x + 1, result.distinct[x])
    panel.axvline(result.games_to_90, color="C3", linestyle=":")
    title = f"{result.share:.1%} of episodes are distinct; 90% of those by episode {result.games_to_90:,}"
    label_panel(panel, title, "episodes", f"distinct first {result.length} actions")
    return figure


def gradient_norms(updates: pd.DataFrame) -> Plot:
    """Draw each layer's gradient norm, and the norm of the optimizer's step.

    Args:
        updates: `Run.updates` of a REINFORCE run.

    Returns:
        The figure.
    """
    figure, panels = create_panels(2, 2, (5, 3.2))
    for panel, (kind, when) in zip(panels, {"gradient": "before", "step": "after"}.items(), strict=True):
        for layer, column in enumerate(updates.filter(like=f"{kind}_norm"), 1):
            panel.plot(updates["update"], updates[column], linewidth=0.8, label=f"layer {layer}")
        label_panel(panel, f"{when} the optimizer", "update", f"{kind} norm").set_yscale("log")
    panels[0].legend(fontsize="small")
    return figure


def _downsample_indices(length: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, MAX_POINTS)).astype(int)


def _plot_confidence_band(panel: Axes, x: np.ndarray, seeds: np.ndarray) -> Line2D:
    (line,) = panel.plot(x, seeds.mean(0))
    if (interval := compute_seed_interval(seeds)) is not None:
        panel.fill_between(x, *interval, color=line.get_color(), alpha=0.2, linewidth=0)
    return line
