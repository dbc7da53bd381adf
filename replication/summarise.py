"""Turns the runs of run.sh into docs/replication.md's tables, printed, and its figures and runs.csv.

Usage: python replication/summarise.py RUNS OUT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind

from flappy_agents import analysis
from flappy_agents.analysis import figures

THESIS = "thesis-A6,gradient_weight=one-minus-p,returns=restarted,baseline=per-game"
CORRECT = "thesis-A6,gradient_weight=log-likelihood,returns=full,baseline=batch"
WEIGHT_ONLY = "thesis-A6,gradient_weight=log-likelihood,returns=restarted,baseline=per-game"

# Pairs of (experiment, configuration). The second is subtracted from the first.
CONTRASTS = [
    (("capacity/thesis", "thesis-A6,hidden=800"), ("update", THESIS)),
    (("capacity/thesis", "thesis-A6,hidden=20"), ("update", THESIS)),
    (("update", WEIGHT_ONLY), ("update", THESIS)),
    (("update", CORRECT), ("update", THESIS)),
    (("capacity/correct", "thesis-A6,hidden=20"), ("update", THESIS)),
]
DIGITS = {"peak": 2, "episode": 0, "final": 2, "lost": 2, "return": 2, "score": 2}
FIGURES = ("agents", "update", "long")


def build_row(run, root):
    *experiment, configuration, _ = run.path.relative_to(root).parts
    result = {name: run.evaluation[name]["mean"] for name in ("score", "return")}
    names = {"experiment": "/".join(experiment), "configuration": configuration, "seed": run.config.seed}
    if run.config.algorithm == "dqn":
        return names | result
    return names | result | analysis.collapse(analysis.running_reward(run.games["score"]))._asdict()


def format_estimate(values, digits):
    mean, half_width = analysis.mean_interval(values)
    return "" if np.isnan(mean) else f"{mean:,.{digits}f} ± {half_width:,.{digits}f}"


def format_summary(cell):
    """Scores are skewed, so their range is printed beside their interval."""
    scores = cell["score"]
    estimates = (format_estimate(cell[measure], digits) for measure, digits in DIGITS.items())
    return [*estimates, f"{scores.min():.2f} to {scores.max():.2f}"]


def format_difference(values, baseline):
    """Welch's 95% interval."""
    low, high = ttest_ind(values, baseline, equal_var=False).confidence_interval()
    return f"{values.mean() - baseline.mean():+.2f} ({low:+.2f} to {high:+.2f})"


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")


def main(root, output_directory):
    runs = [run for run in analysis.find_runs(root) if run.evaluation]
    table = pd.DataFrame(build_row(run, root) for run in runs)
    output_directory.mkdir(parents=True, exist_ok=True)
    table.to_csv(output_directory / "runs.csv", index=False, float_format="%.4g")

    cells = dict(list(table.groupby(["experiment", "configuration"])))
    for experiment in table["experiment"].unique():
        rows = [[name, *format_summary(cell)] for (group, name), cell in cells.items() if group == experiment]
        print_table(experiment, ["configuration", *DIGITS, "seeds' scores"], rows)

    without_advice = ("advice", "thesis-A6")
    contrasts = CONTRASTS + [(key, without_advice) for key in cells if key[0] == "advice" and key != without_advice]
    rows = [
        [
            "/".join(key),
            "/".join(other),
            *(format_difference(cells[key][m], cells[other][m]) for m in ("score", "lost")),
        ]
        for key, other in contrasts
    ]
    print_table("differences", ["configuration", "minus", "score", "lost"], rows)

    for experiment in FIGURES:
        groups = analysis.group_runs(analysis.find_runs(root / experiment))
        curves = {
            name.removeprefix("thesis-A6,"): [analysis.running_reward(run.games["score"]) for run in groups[name]]
            for name in sorted(groups, key=lambda name: (len(name) if experiment == "agents" else 0, name))
        }
        figures.running_rewards(curves).savefig(output_directory / f"{experiment}.png", dpi=75)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
