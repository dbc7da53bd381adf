"""The numbers in the page's tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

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


def rank_runs(runs: Sequence[Run]) -> tuple[bool, float]:
    """Return a sort key: the evaluations' score per crash, or for unevaluated runs their latest training score."""
    total_score, crash_count, episode_count = _sum_evaluations(runs)
    if episode_count:
        return True, total_score / (crash_count or 0.5)
    return False, float(np.mean([score for run in runs for score in run.progress["score"].dropna().tail(1)] or -1))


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
            "score": _summarize_seeds([evaluation["score"]["mean"] for evaluation in evaluations]),
            "return": _summarize_seeds([evaluation["return"]["mean"] for evaluation in evaluations]),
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


def _sum_evaluations(runs: Sequence[Run]) -> tuple[int, int, int]:
    """Return the total score, crashes and episodes."""
    evaluations = [run.results for run in runs if run.results]
    episode_count = sum(evaluation["games"] for evaluation in evaluations)
    crash_count = episode_count - sum(evaluation["truncated"] for evaluation in evaluations)
    return sum(sum(evaluation["scores"]) for evaluation in evaluations), crash_count, episode_count


def _summarize_seeds(values: Sequence[float]) -> SeedStatistics | None:
    if not values:
        return None
    return SeedStatistics(float(np.mean(values)), analysis.compute_seed_interval(values), values)
