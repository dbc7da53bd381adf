"""Turns the runs of hee.sh into hee.csv and hee.png, and prints docs/replication.md's table.

Usage: python replication/summarize_hee.py RUNS OUT
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from flappy_agents import analysis
from flappy_agents.plugins import load_plugin

WINDOW_UPDATES = 20  # curves are means over this many updates
ONSET_FRACTION = 0.01  # of the steps, with p' above 1
WEIGHTS = {"a-minus-p-unclipped": "Hee's weight", "a-minus-p": "Clipped", "log-likelihood": "Exact derivative"}
COLORS = {
    "No advice": "0.4",
    "Hee's weight": "#d55e00",
    "Hee's weight, decay": "#e6b000",
    "Clipped": "#0072b2",
    "Exact derivative": "#009e73",
}
PANELS = [
    ("PongUpDown", 0.05),
    ("PongUpDown", 0.15),
    ("PongUpDown", 0.5),
    ("FlappyBird", 0.5),
    ("Pixelcopter", 0.5),
]
KEY_COLUMNS = ["game", "influence", "condition"]


def get_key(config):
    if config.heuristic is None:
        return config.game, 0, "No advice"
    return config.game, config.influence, WEIGHTS[config.gradient_weight] + (", decay" if config.decay < 1 else "")


def compute_curves(run):
    """Return the training return and the fraction of steps with p' above 1, indexed by episodes."""
    returns = run.games["return"].to_numpy().reshape(-1, run.config.games_per_update).mean(1)
    curves = run.updates.set_index("games")[["p_above_one"]].assign(mean_return=returns)
    return curves.rolling(WINDOW_UPDATES, center=True).mean().dropna()


def build_row(run):
    curves, fractions = compute_curves(run), run.updates.set_index("games")["p_above_one"]
    peak_episode = curves["mean_return"].idxmax()
    return dict(zip(KEY_COLUMNS, get_key(run.config), strict=True)) | {
        "seed": run.config.seed,
        "onset_episode": fractions.index[fractions >= ONSET_FRACTION].min(),
        "peak_episode": peak_episode,
        "p_above_one_at_peak": curves["p_above_one"][peak_episode],
        "peak": curves["mean_return"].max(),
        "final": curves["mean_return"].iloc[-1],
        "evaluation_return": run.evaluation["return"]["mean"],
    }


def draw_figure(runs):
    figure, axes = plt.subplots(2, len(PANELS), figsize=(14, 5.5), sharex="col", layout="constrained")
    lines = {}
    for (game, influence), (return_axes, fraction_axes) in zip(PANELS, axes.T, strict=True):
        for run in runs:
            run_game, run_influence, condition = get_key(run.config)
            if run_game == game and run_influence in (0, influence):
                curves, style = compute_curves(run), {"color": COLORS[condition], "linewidth": 1}
                (lines[condition],) = return_axes.plot(curves["mean_return"], **style)
                fraction_axes.plot(curves["p_above_one"], **style)
                if condition == "Hee's weight":
                    peak_episode = curves["mean_return"].idxmax()
                    return_axes.plot(peak_episode, curves["mean_return"][peak_episode], "k.", zorder=3)
                    fraction_axes.plot(peak_episode, curves["p_above_one"][peak_episode], "k.", zorder=3)
        return_axes.set(title=f"{game.removesuffix('UpDown')}, w = {influence}")
        if game == "PongUpDown":
            return_axes.set(ylim=(-21, 21))
        fraction_axes.set(xlabel="Episodes", ylim=(-0.01, 0.45))
    axes[0, 0].set(ylabel="Return in training")
    axes[1, 0].set(ylabel="Fraction of steps with p' > 1")
    labels = [label for label in COLORS if label in lines]
    figure.legend(
        [lines[label] for label in labels], labels, loc="outside upper center", ncols=len(lines), frameon=False
    )
    return figure


def format_range(values):
    return f"{values.mean():.1f} ({values.min():.1f} to {values.max():.1f})"


def main(root, output_directory):
    load_plugin(str(Path(__file__).parents[1] / "examples/pong.py"))
    runs = [run for run in analysis.find_runs(root) if run.evaluation]
    table = pd.DataFrame(map(build_row, runs))
    table = table.sort_values([*KEY_COLUMNS, "seed"], ascending=[False, True, False, True])
    table.to_csv(output_directory / "hee.csv", index=False, float_format="%.4g")
    draw_figure(runs).savefig(output_directory / "hee.png", dpi=90)
    print("| Game | w | Update | Peak return | Final return |\n|---|---|---|---|---|")
    for (game, influence, condition), cell in table.groupby(KEY_COLUMNS, sort=False):
        cells = [game.removesuffix("UpDown"), influence or "", condition]
        print("|", " | ".join(map(str, [*cells, format_range(cell["peak"]), format_range(cell["final"])])), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
