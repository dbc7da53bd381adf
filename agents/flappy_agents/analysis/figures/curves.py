"""Figures of curves over training."""

import math
from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from flappy_agents.analysis.curves import Exploration, collapse, compute_bin_means, compute_seed_interval
from flappy_agents.analysis.figures.layout import Plot, add_legend, create_panels, label_panel

POINT_COUNT = 100
LOG_SCALE_SCORE = 50  # a curve that rises from below 1 to this spans orders of magnitude
LOG_SCALE_LENGTH_RATIO = 20  # of the longest run to the shortest
LINE_STYLES: Final = ("solid", "dashed", "dotted", "dashdot")
X_LABELS = {"total_steps": "env steps", "seconds": "wall time (s)"}


def learning_curves(groups: Mapping[str, Sequence[pd.DataFrame]], phase: str = "training") -> Plot:
    """Draw score and return against env steps and against wall time, with all configurations in each panel.

    A game with wins has its win rate in place of its score.
    A thick line is the mean across seeds. Five or more seeds get a 95% interval, and fewer are drawn
    as thin lines. An axis is logarithmic where its values span orders of magnitude.

    Args:
        groups: For each configuration's name, each seed's `Run.progress` or `Run.evaluations`.
        phase: "training" for the former, and "evaluation" for the latter.

    Returns:
        The figure. It has no wall-time panels if no run recorded its time.
    """
    y_labels = _select_measures([curve for curves in groups.values() for curve in curves], phase)
    groups = {name: [curve.reindex(columns=[*X_LABELS, *y_labels]) for curve in groups[name]] for name in groups}
    has_time = any(curve["seconds"].notna().any() for curves in groups.values() for curve in curves)
    axes = [(y, x) for y in y_labels for x in list(X_LABELS)[: 1 + has_time]]
    figure, panels = create_panels(len(axes), 2, (6, 3.6))
    styles = [
        Line2D([], [], color=colormaps["tab10"](index % 10), linestyle=LINE_STYLES[index // 10 % len(LINE_STYLES)])
        for index in range(len(groups))
    ]
    for panel, (y, x) in zip(panels, axes, strict=True):
        seeds = [[curve[[x, y]].dropna().to_numpy(float).T for curve in curves] for curves in groups.values()]
        seeds = [[points for points in group if points.size] for group in seeds]
        for group, style in zip(seeds, styles, strict=True):
            if group:
                _plot_configuration(panel, group, style, opacity=0.4 if len(groups) <= 6 else 0.2)
        _set_scales(panel, [points for group in seeds for points in group])
        if y == "win_rate":
            panel.set_ylim(-0.02, 1.02)
        label_panel(panel, "", X_LABELS[x], y_labels[y], x_is_count=x == "total_steps").grid(color="0.92")
    longest_name = max(map(len, groups), default=0)
    add_legend(figure, styles, list(groups), min(max(130 // (longest_name + 8), 2), 5))
    return figure


def _select_measures(curves: Sequence[pd.DataFrame], phase: str) -> dict[str, str]:
    """Return the label of each column to draw."""
    has_wins = ["win_rate" in curve for curve in curves]
    unit = "per crash" if phase == "training" and not all(has_wins) else "per episode"
    columns = ["score"] * (not all(has_wins)) + ["return"]
    labels = {column: f"{phase} {column} {unit}" for column in columns}
    return labels | ({"win_rate": f"{phase} win rate"} if any(has_wins) else {})


def _plot_configuration(panel: Axes, seeds: Sequence[np.ndarray], style: Line2D, opacity: float) -> None:
    seeds = [compute_bin_means(points, POINT_COUNT)[1] for points in seeds]
    color, grid = style.get_color(), min((x for x, _ in seeds), key=lambda x: x[-1])
    values = np.stack([np.interp(grid, x, y) for x, y in seeds])
    interval = compute_seed_interval(values)
    if interval is not None:
        panel.fill_between(grid, *interval, color=color, alpha=opacity / 2, linewidth=0)
    for x, y in seeds:
        visible = x >= (-math.inf if interval is None else grid[-1])  # the band ends with the shortest seed
        panel.plot(x[visible], y[visible], color=color, alpha=opacity, linewidth=0.7)
    line_style = style.get_linestyle()
    panel.plot(grid, values.mean(0), color=color, linestyle=line_style, marker=".", markevery=[-1], zorder=3)


def _set_scales(panel: Axes, seeds: Sequence[np.ndarray]) -> None:
    if not seeds:
        return
    y = np.concatenate([points[1] for points in seeds])
    if y.max() >= LOG_SCALE_SCORE * max(y.min(), 1):
        # Linear near 0, since scores of 0 and negative returns are common.
        panel.set_yscale("symlog", linthresh=1 if y.min() >= 0 else 10, linscale=0.5)
        panel.yaxis.set_major_formatter(EngFormatter(sep=""))
    if y.min() >= 0:
        panel.set_ylim(bottom=0)
    ends = [points[0, -1] for points in seeds]
    if max(ends) >= LOG_SCALE_LENGTH_RATIO * min(ends) > 0:
        panel.set_xscale("log")
        panel.set_xlim(left=min(ends) / 10)
        panel.xaxis.set_major_formatter("{x:g}")
    else:
        panel.set_xlim(left=0)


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
            result = collapse(curve)
            panel.plot(curve, color="0.55", linewidth=0.7)
            panel.plot(result.episode, result.peak, "v", color="C3", markersize=5, zorder=3)
        x = np.arange(min(map(len, curves)))
        _plot_confidence_band(panel, x, np.stack([curve[x] for curve in curves]))
        label_panel(panel, name, "blocks of 20 episodes", "running reward").set_ylim(bottom=0)
    return figure


def game_curves(
    series: Mapping[str, Sequence[Mapping[str, ArrayLike]]], random_baseline: Mapping[str, float], phase: str
) -> Plot:
    """Draw the DQN report's figures: length and return against episode number, beside a random policy's means.

    Args:
        series: For each name and each seed, the "steps" and the "return" of its episodes, as in `Run.games`.
        random_baseline: The mean "steps" and "return" of a uniform random policy.
        phase: The word for the x axis, such as "training".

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
            if compute_seed_interval(means) is None:
                panel.plot(x, means.T, color=line.get_color(), alpha=0.3, linewidth=0.7)
        lines.append(panel.axhline(random_baseline[key], color="0.3", linestyle=":"))
        label_panel(panel, "", f"{phase} episode", label)
    add_legend(figure, lines, [*series, "random agent"])
    return figure


def exploration_curve(result: Exploration) -> Plot:
    """Draw the number of distinct action prefixes against episodes.

    Args:
        result: The result of `exploration`.
    """
    figure, (panel,) = create_panels(1, 1, (7, 3.2))
    panel.plot(np.arange(len(result.distinct)) + 1, result.distinct)
    panel.axvline(result.games_to_90, color="C3", linestyle=":")
    title = f"{result.share:.1%} of episodes are distinct; 90% of those by episode {result.games_to_90:,}"
    label_panel(panel, title, "episodes", f"distinct first {result.length} actions")
    return figure


def gradient_norms(updates: pd.DataFrame) -> Plot:
    """Draw each layer's gradient norm, and the norm of the optimizer's step.

    Args:
        updates: `Run.updates` of a REINFORCE run.
    """
    figure, panels = create_panels(2, 2, (5, 3.2))
    for panel, (kind, stage) in zip(panels, {"gradient": "before", "step": "after"}.items(), strict=True):
        for layer, column in enumerate(updates.filter(like=f"{kind}_norm"), 1):
            panel.plot(updates["update"], updates[column], linewidth=0.8, label=f"layer {layer}")
        label_panel(panel, f"{stage} the optimizer", "update", f"{kind} norm").set_yscale("log")
    panels[0].legend(fontsize="small")
    return figure


def _plot_confidence_band(panel: Axes, x: np.ndarray, seeds: np.ndarray) -> Line2D:
    (line,) = panel.plot(x, seeds.mean(0))
    if (interval := compute_seed_interval(seeds)) is not None:
        panel.fill_between(x, *interval, color=line.get_color(), alpha=0.2, linewidth=0)
    return line
