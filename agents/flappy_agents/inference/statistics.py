"""Interval estimates for an evaluation."""

from typing import NamedTuple

import numpy as np

RESAMPLE_COUNT = 10_000
DRAWS_PER_BLOCK = 2**20
PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """A sample's mean and median, and a 95% interval for its mean."""

    mean: float
    median: float
    low: float
    high: float


def compute_bootstrap_interval(values: np.ndarray) -> Estimate:
    """Return the percentile bootstrap (Efron, 1979) of the mean, with a fixed seed."""
    interval = np.percentile(_resample_means(values), PERCENTILES).tolist()
    return Estimate(float(np.mean(values)), float(np.median(values)), *interval)


def compute_score_per_crash(scores: np.ndarray, crashed: np.ndarray) -> dict[str, float | None]:
    """Return the ratio of the episodes' totals, with a 95% interval. With no crash, `value` and `high` are None.

    The interval is the union of two. The exact Poisson interval of the crash count (Garwood, 1936) holds when
    crashes are rare, and the ratio's bootstrap when they are common and the scores' variance dominates.
    """
    from scipy.special import gammaincinv  # slow to import

    total_score, crash_count = int(scores.sum()), int(crashed.sum())
    ratios = _resample_means(scores) / np.maximum(_resample_means(crashed), 1 / len(crashed))
    low, high = np.percentile(ratios, PERCENTILES).tolist()
    return {
        "value": total_score / crash_count if crash_count else None,
        "low": min(low, total_score / float(gammaincinv(crash_count + 1, 0.975))),
        "high": max(high, total_score / float(gammaincinv(crash_count, 0.025))) if crash_count else None,
        "total_score": total_score,
        "crashes": crash_count,
    }


def _resample_means(values: np.ndarray) -> np.ndarray:
    """Return the mean of each resample. Arrays of equal length are resampled at the same indices."""
    rng, count = np.random.default_rng(0), len(values)
    block_count = min(-(-RESAMPLE_COUNT * count // DRAWS_PER_BLOCK), RESAMPLE_COUNT)
    blocks = np.array_split(np.empty(RESAMPLE_COUNT), block_count)
    return np.concatenate([values[rng.integers(count, size=(len(block), count))].mean(1) for block in blocks])
