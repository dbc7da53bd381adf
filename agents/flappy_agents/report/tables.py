"""The numbers in the page's tables."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from flappy_agents import analysis
from flappy_agents.analysis import Run
from flappy_agents.shallow.config import ReinforceConfig

type Groups = Mapping[str, Sequence[Run]]
type RunningRewards = Mapping[str, Mapping[Run, np.ndarray]]


class SeedStatistics(NamedTuple):
    """One measure across seeds. With few seeds there is no interval, and the page shows the values."""

    mean: float
    interval: np.ndarray | None
    values: Sequence[float]


def rank_runs(runs: Sequence[Run]) -> tuple[bool, float, float]:
    """Return a sort key: the score per crash, or in a game with wins the mean return and then the win rate.

    Runs without a final evaluation come last, in the order of their latest training figures.
    """
    evaluations = [run.results for run in runs if run.results]
    if not evaluations:
        rows = pd.concat([run.progress.tail(1) for run in runs])
        if "win_rate" in rows:
            return False, rows["return"].mean(), rows["win_rate"].mean()
        return False, rows["score"].mean() if len(rows) else -math.inf, 0
    if "win_rate" in evaluations[0]:
        return True, fmean(_get_means(runs, "return")), fmean(_get_means(runs, "win_rate"))
    total_score, crash_count, _ = _sum_evaluations(runs)
    return True, total_score / (crash_count or 0.5), 0


def summarize_configurations(groups: Groups) -> list[dict[str, object]]:
    """Return a row for each configuration, with the settings that are not the same in all."""
    configs = [runs[0].settings for runs in groups.values()]
    first_values = {key: value for config in reversed(configs) for key, value in config.items()}
    varied = {key for config in configs for key, value in config.items() if value != first_values[key]}
    rows = []
    for (name, runs), config in zip(groups.items(), configs, strict=True):
        evaluations = [run.results for run in runs if run.results]
        final_rows = [row for run in runs for row in run.progress.tail(1).itertuples()]
        is_shortened = "~" in name
        row = {
            "name": name,
            "settings": {k: v for k, v in config.items() if k in varied and (is_shortened or f",{k}=" not in name)},
            "seed_count": len(runs),
            **{key: _summarize_seeds(_get_means(runs, key)) for key in ("score", "return")},
            "win_rate": _summarize_seeds([100 * rate for rate in _get_means(runs, "win_rate")], maximum=100),
            "totals": _sum_evaluations(runs),
            "max_ticks": max((evaluation["max_ticks"] for evaluation in evaluations), default=0),
            "steps": _summarize_seeds([row.total_steps for row in final_rows]),
            "seconds": _summarize_seeds([row.seconds for row in final_rows if not np.isnan(row.seconds)]),
        }
        rows.append(row)
    return rows


def compute_running_rewards(groups: Groups) -> RunningRewards:
    """Return the thesis's curve of each REINFORCE run. It needs thousands of episodes, which other runs lack."""
    return {
        name: {run: analysis.running_reward(run.games["score"]) for run in runs}
        for name, runs in groups.items()
        if isinstance(runs[0].config, ReinforceConfig)
    }


def summarize_collapses(running_rewards: RunningRewards) -> dict[str, list[SeedStatistics | None]]:
    """Return each configuration's peak, its block, the final value and the percentage lost."""
    return {
        name: [
            _summarize_seeds(column.tolist())
            for column in (np.array([analysis.collapse(curve) for curve in curves.values()]) * [1, 1, 1, 100]).T
        ]
        for name, curves in running_rewards.items()
    }


def _get_means(runs: Sequence[Run], measure: str) -> list[float]:
    return [run.results[measure]["mean"] for run in runs if measure in run.results]


def _sum_evaluations(runs: Sequence[Run]) -> tuple[int, int, int]:
    """Return the total score, terminated episodes and episodes."""
    evaluations = [run.results for run in runs if run.results]
    episode_count = sum(evaluation["games"] for evaluation in evaluations)
    crash_count = episode_count - sum(evaluation["truncated"] for evaluation in evaluations)
    return sum(sum(evaluation["scores"]) for evaluation in evaluations), crash_count, episode_count


def _summarize_seeds(values: Sequence[float], maximum: float = math.inf) -> SeedStatistics | None:
    if not values:
        return None
    interval = analysis.compute_seed_interval(values)
    return SeedStatistics(fmean(values), None if interval is None else np.minimum(interval, maximum), values)
