"""Measures whether advice shortens PPO's training, and prints the tables of docs/replication.md.

Each run is trained in increments and evaluated without advice after each, until it reaches its game's threshold.
Rows that CSV already has are not measured again.

Usage: python replication/teachers.py CSV
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from scipy.stats import mannwhitneyu

from flappy_agents import PRESETS, evaluate, train
from flappy_agents.training.trainer import raise_malloc_threshold

# For each preset: the measure, and the mean that counts as reached.
THRESHOLDS = {"flappy-ppo": ("scores", 10), "pixelcopter-ppo": ("returns", 100)}
DECAY = 0.9997
ADVICE = {"none": {}} | {
    f"{heuristic}, {mode}": {"heuristic": heuristic, "advice_mode": mode, "influence": influence, "decay": DECAY}
    for heuristic in ("steer", "planner")
    for mode, influence in (("mixing", 0.5), ("shaping", 0.05))
}
SEEDS = range(5)
INTERVAL_STEPS, MAX_STEPS = 2**16, 24 * 2**16
EVALUATION_EPISODES, EVALUATION_TICKS = 100, 2_000
KEY_COLUMNS = ["preset", "advice", "seed"]


def train_increment(config, run_directory):
    """Continue a run to `config.steps`. Returns the CPU seconds of its training loop, without setup."""
    times = []
    train(config, run_directory, resume=True, on_progress=lambda _: times.append(time.process_time()))
    return times[-1] - times[0]


def measure_run(preset, advice, seed):
    measure, threshold = THRESHOLDS[preset]
    config = PRESETS[preset].replace(seed=seed, eval_games=0, device="cpu", **ADVICE[advice])
    cpu_seconds = 0
    with tempfile.TemporaryDirectory() as run_directory:
        train(config.replace(steps=1), Path(run_directory, "warm-up"))  # compiles the heuristic and the env
        for steps in range(INTERVAL_STEPS, MAX_STEPS + 1, INTERVAL_STEPS):
            cpu_seconds += train_increment(config.replace(steps=steps), run := Path(run_directory, "run"))
            mean = getattr(evaluate(run, EVALUATION_EPISODES, EVALUATION_TICKS), measure).mean()
            if mean >= threshold:
                break
    return {"reached": mean >= threshold, "steps": steps, "cpu_seconds": round(cpu_seconds, 2), "mean": mean}


def format_range(values):
    """A run that did not reach the threshold is Inf."""
    cells = [f"{value:.3g}" if value < float("inf") else "not reached" for value in values.sort_values()]
    return f"{cells[len(cells) // 2]} ({cells[0]} to {cells[-1]})"


def print_tables(table):
    results = table[["steps", "cpu_seconds"]].div([1e6, 1]).where(table["reached"], float("inf"), axis=0)
    for preset, runs in results.join(table[KEY_COLUMNS]).groupby("preset"):
        print(f"\n{preset}\n\n| Advice | Million steps | CPU seconds | p, for steps |\n|---|---|---|---|")
        baseline = runs[runs["advice"] == "none"]
        for advice, group in runs.groupby("advice", sort=False):
            p_value = "" if advice == "none" else f"{mannwhitneyu(group['steps'], baseline['steps']).pvalue:.2f}"
            print(
                f"| {advice} | {format_range(group['steps'])} | {format_range(group['cpu_seconds'])} | {p_value} |"
            )


def main(csv_path):
    raise_malloc_threshold()
    rows = pd.read_csv(csv_path).to_dict("records") if csv_path.exists() else []
    for seed, preset, advice in itertools.product(SEEDS, THRESHOLDS, ADVICE):
        key = {"preset": preset, "advice": advice, "seed": seed}
        if not any(key.items() <= row.items() for row in rows):
            rows.append(key | measure_run(**key))
            pd.DataFrame(rows).to_csv(csv_path, index=False, float_format="%.4g")
    print_tables(pd.DataFrame(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
