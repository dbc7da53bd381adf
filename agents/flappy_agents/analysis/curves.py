"""Curves over a run's episodes: the running reward, its collapse, exploration, and intervals across seeds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.signal import lfilter
from scipy.special import stdtrit

EPISODES_PER_BLOCK = 20
EMA_DECAY = 0.99
MIN_INTERVAL_SEEDS = 5


def running_reward(scores: ArrayLike) -> np.ndarray:
    """Compute the thesis's curve (Atkinson, 2022): from 0, `r = 0.99 r + 0.01 * mean score` after each block.

    A block is 20 episodes. The thesis calls it an episode.

    Args:
        scores: Each episode's score, of shape `(episodes,)`.

    Returns:
        A float64 array of shape `(episodes // 20 + 1,)`.
    """
    scores = np.asarray(scores, float)
    blocks = scores[: len(scores) // EPISODES_PER_BLOCK * EPISODES_PER_BLOCK].reshape(-1, EPISODES_PER_BLOCK)
    return lfilter([1 - EMA_DECAY], [1, -EMA_DECAY], np.concatenate([[0], blocks.mean(1)]))


def running_reward_table(curves: Mapping[str, np.ndarray], interval: int = 2500) -> pd.DataFrame:
    """Tabulate running rewards.

    Args:
        curves: Results of `running_reward`, by name.
        interval: The number of blocks between columns.

    Returns:
        A row for each curve, with NaN past its end.
    """
    rows = {name: dict(enumerate(curve[::interval])) for name, curve in curves.items()}
    return pd.DataFrame(rows).T.rename(columns=lambda column: column * interval)


class Collapse(NamedTuple):
    """How far a running reward fell from its peak.

    Attributes:
        peak: The maximum.
        episode: The index of the maximum, in blocks of 20 episodes.
        final: The last value.
        lost: The fraction of the peak that is lost by the end.
    """

    peak: float
    episode: int
    final: float
    lost: float


def collapse(curve: ArrayLike) -> Collapse:
    """Measure the collapse of a running reward.

    Args:
        curve: The result of `running_reward`.

    Returns:
        Its peak and its end. A curve that never rises above 0 has lost nothing.
    """
    curve = np.asarray(curve, float)
    peak, final = float(curve.max()), float(curve[-1])
    return Collapse(peak, int(curve.argmax()), final, 1 - final / peak if peak > 0 else 0.0)


def mean_interval(seeds: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Compute the mean across seeds and its 95% Student's t interval.

    Args:
        seeds: Values of shape `(seeds, ...)`.

    Returns:
        The mean and the interval's half-width, each of shape `(...)`. The half-width is NaN for one seed.
    """
    values = np.asarray(seeds, float)
    mean, count = values.mean(0), len(values)
    if count == 1:
        return mean, np.full_like(mean, np.nan)
    return mean, stdtrit(count - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(count)


def compute_seed_interval(seeds: ArrayLike) -> np.ndarray | None:
    """Compute a 95% interval of the mean across seeds.

    It is Student's t interval. Nonnegative values, such as scores, are often skewed to the right, so for them the
    upper bound is that of the t interval of the mean's logarithm (the delta method), and the lower is at least 0.

    Args:
        seeds: Values of shape `(seeds,)` or `(seeds, points)`.

    Returns:
        The lower and upper bounds, of shape `(2,)` or `(2, points)`. None for fewer than 5 seeds.
    """
    values = np.asarray(seeds, float)
    if len(values) < MIN_INTERVAL_SEEDS:
        return None
    mean, half_width = mean_interval(values)
    is_positive = (values.min(0) >= 0) & (mean > 0)
    log_half_width = np.divide(half_width, mean, out=np.zeros_like(mean), where=is_positive)
    positive_bounds = np.maximum(mean - half_width, 0), mean * np.exp(log_half_width)
    return np.where(is_positive, positive_bounds, (mean - half_width, mean + half_width))


def compute_bin_means(values: ArrayLike, bin_count: int = 200) -> tuple[np.ndarray, np.ndarray]:
    """Average the last axis in at most `bin_count` bins. Return each bin's end index, and the means."""
    values = np.asarray(values, float)
    edges = np.linspace(0, values.shape[-1], min(bin_count, values.shape[-1]) + 1).astype(int)
    return edges[1:], np.add.reduceat(values, edges[:-1], axis=-1) / np.diff(edges)


class Exploration(NamedTuple):
    """Distinct action prefixes over a run.

    Attributes:
        distinct: The number of distinct prefixes after each episode, as int64 of shape `(episodes,)`.
        length: The length of a prefix.
        share: The fraction of episodes whose prefix was new.
        games_to_90: The number of episodes until 90% of the prefixes had appeared.
    """

    distinct: np.ndarray
    length: int
    share: float
    games_to_90: int


def exploration(actions: Sequence[str] | Sequence[bytes]) -> Exploration:
    """Truncate every episode's actions to the shortest episode's length, and count the distinct prefixes.

    Args:
        actions: A string for each episode with a character for each action, as `Run.actions` returns.

    Raises:
        ValueError: If `actions` is empty.
    """
    if not len(actions):
        raise ValueError("actions is empty: exploration needs at least one episode, from a run with actions.txt")
    actions = [string.decode() if isinstance(string, bytes) else string for string in actions]
    length = min(map(len, actions))
    distinct = np.cumsum(~pd.Index([string[:length] for string in actions]).duplicated(), dtype=np.int64)
    episodes_to_90 = int(np.searchsorted(10 * distinct, 9 * distinct[-1])) + 1
    return Exploration(distinct, length, int(distinct[-1]) / len(actions), episodes_to_90)
