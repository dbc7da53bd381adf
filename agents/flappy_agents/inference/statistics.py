"""The interval estimates of an evaluation, and their text form."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

RESAMPLE_COUNT = 10_000
DRAWS_PER_BLOCK = 2**20
PERCENTILES = (2.5, 97.5)
NORMAL_QUANTILE = 1.959964  # at 97.5%


def compute_bootstrap_interval(values: np.ndarray) -> dict[str, float]:
    """Return the mean and median, and the mean's 95% percentile bootstrap (Efron, 1979) with a fixed seed."""
    low, high = np.percentile(_resample_means(values), PERCENTILES).tolist()
    return {"mean": float(np.mean(values)), "median": float(np.median(values)), "low": low, "high": high}


def compute_score_per_crash(scores: np.ndarray, crashed: np.ndarray) -> dict[str, float | None]:
    """Return the ratio of the episodes' totals, with a 95% interval. With no crash, `value` and `high` are None.

    The interval is the union of two. The exact Poisson interval of the crash count (Garwood, 1936) holds when
    crashes are rare, and the ratio's bootstrap when they are common and the scores' variance dominates.
    """
    total_score, crash_count = int(scores.sum()), int(crashed.sum())
    ratios = _resample_means(scores) / np.maximum(_resample_means(crashed), 1 / len(crashed))
    low, high = np.percentile(ratios, PERCENTILES).tolist()
    return {
        "value": total_score / crash_count if crash_count else None,
        "low": min(low, total_score / _compute_gamma_quantile(crash_count + 1, 0.975)),
        "high": max(high, total_score / _compute_gamma_quantile(crash_count, 0.025)) if crash_count else None,
        "total_score": total_score,
        "crashes": crash_count,
    }


def compute_win_rate(won: np.ndarray) -> dict[str, float]:
    """Return the fraction of episodes won, with its 95% score interval (Wilson, 1927)."""
    rate, weight = float(won.mean()), NORMAL_QUANTILE**2 / len(won)
    center, radius = rate + weight / 2, math.sqrt(weight * rate * (1 - rate) + weight**2 / 4)
    low, high = (center - radius) / (1 + weight), (center + radius) / (1 + weight)
    return {"mean": rate, "low": min(max(low, 0.0), rate), "high": max(min(high, 1.0), rate)}


def _compute_gamma_quantile(shape: int, probability: float) -> float:
    """Return SciPy's `gammaincinv` for an integer `shape`, by bisection. SciPy would add 120 MB to the install."""
    counts = np.arange(shape)
    log_factorials = np.log(np.maximum(counts, 1)).cumsum()
    low, high = 0.0, 2.0 * shape + 10
    while high - low > 1e-10 * high:
        mean = (low + high) / 2
        poisson_cdf = np.exp(counts * math.log(mean) - mean - log_factorials).sum()
        low, high = (mean, high) if 1 - poisson_cdf < probability else (low, mean)
    return high


def _resample_means(values: np.ndarray) -> np.ndarray:
    """Return the mean of each resample. Arrays of equal length are resampled at the same indices."""
    rng, count = np.random.default_rng(0), len(values)
    block_count = min(-(-RESAMPLE_COUNT * count // DRAWS_PER_BLOCK), RESAMPLE_COUNT)
    blocks = np.array_split(np.empty(RESAMPLE_COUNT), block_count)
    return np.concatenate([values[rng.integers(count, size=(len(block), count))].mean(1) for block in blocks])


def format_evaluation(summary: Mapping[str, Any]) -> str:
    """Format the result of `Evaluation.summary`."""
    conditions, ratio = summary["conditions"], summary["score_per_crash"]
    lines = [
        f"{summary['games']} episodes on {conditions['courses']} courses, "
        f"{summary['truncated']} of them truncated at {summary['max_ticks']:,} ticks"
    ]
    for name in ("score", "return"):
        mean, median, low, high = (summary[name][key] for key in ("mean", "median", "low", "high"))
        lines.append(f"{name:7}mean {mean:.2f} (95% interval {low:.2f} to {high:.2f}), median {median:g}")
    low = _format_number(ratio["low"])
    if rate := summary.get("win_rate"):
        interval = f"95% interval {rate['low']:.1%} to {rate['high']:.1%}"
        lines.append(f"win rate {rate['mean']:.1%} ({interval}), wins {summary['wins']:,}")
    elif ratio["crashes"]:
        value, high = _format_number(ratio["value"]), _format_number(ratio["high"])
        lines.append(f"score per crash {value} (95% interval {low} to {high}), crashes {ratio['crashes']:,}")
    else:
        lines.append(f"score per crash above {low} (95% interval): no crash in a score of {ratio['total_score']:,}")
    rewards = "" if "rewards" in conditions["env_kwargs"] else ", default rewards"
    kwargs = "".join(f", {name}={value!r}" for name, value in conditions["env_kwargs"].items())
    kwargs += "".join(f", in {name}" for name in conditions.get("wrappers", ()))
    actions = "greedy" if conditions["deterministic"] else "sampled"
    return "\n".join([*lines, f"conditions: {conditions['env_id']}{kwargs}{rewards}, {actions} actions"])


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
