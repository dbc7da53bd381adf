"""REINFORCE's estimator: the sampled actions, their returns, and the weight on each logit."""

from typing import Any, NamedTuple

import numpy as np
import torch

from flappy_gym.heuristics.mixing import compute_mixed_probability, mix
from flappy_gym.kernels.jit import inline, kernel

_compute_mixed_probability = inline(compute_mixed_probability)


class RolloutBatch(NamedTuple):
    """A batch of complete episodes. The arrays have an entry for each step, in time order."""

    episodes: np.ndarray
    logits: np.ndarray
    advice: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray  # clipped and shaped
    final_infos: list[dict[str, Any]]  # for each episode
    influence: float  # of mixing


@kernel
def sample_actions(
    logits: np.ndarray,
    advice: np.ndarray,
    influence: float,
    is_scale_rule: bool,
    draws: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set each entry of `out` to whether its uniform draw is below the mixed probability."""
    for i in range(len(out)):
        p = 1 / (1 + np.exp(-np.float64(logits[i])))
        out[i] = draws[i] < _compute_mixed_probability(p, advice[i], influence, is_scale_rule)


def compute_advantages(
    rewards: np.ndarray, episodes: np.ndarray, gamma: float, returns: str, baseline: str
) -> np.ndarray:
    """Return standardized returns for steps in time order, where step i belongs to episode `episodes[i]`.

    `returns` and `baseline` are the arguments of `REINFORCE`.
    """
    values = rewards.astype(np.float64)
    _sum_returns(values, episodes, gamma, returns == "restarted", np.zeros(episodes.max() + 1))
    groups = episodes if baseline == "per-game" else np.zeros_like(episodes)
    steps = np.bincount(groups)
    values -= (np.bincount(groups, values) / steps)[groups]
    deviations = np.sqrt(np.bincount(groups, values**2) / steps)
    return values / np.where(deviations > 1e-12, deviations, np.inf)[groups]


def compute_logit_gradients(batch: RolloutBatch, rule: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's weight on its logit for a return of 1, and by how much its unclipped p' exceeds 1.

    `kind` is the `gradient_weight` of `REINFORCE`. Without advice, all but "one-minus-p" are `action - p`.
    """
    z = torch.tensor(batch.logits, dtype=torch.float64, requires_grad=True)
    p, advice = torch.sigmoid(z), torch.from_numpy(batch.advice)
    mixed = mix(p, advice, z.new_tensor(batch.influence), rule)
    is_scaled_up = (batch.advice == 1) & (rule == "scale")
    excess = (p.detach().numpy() * (1 + batch.influence * is_scaled_up) - 1).clip(min=0)
    if kind == "log-likelihood":
        log_likelihood = torch.where(torch.from_numpy(batch.actions), mixed, 1 - mixed).log().sum()
        return torch.autograd.grad(log_likelihood, z)[0].numpy(), excess
    weights = (1 if kind == "one-minus-p" else batch.actions) - mixed.detach().numpy()
    return weights - excess if kind == "a-minus-p-unclipped" else weights, excess


@kernel
def _sum_returns(values: np.ndarray, episodes: np.ndarray, gamma: float, restart: bool, sums: np.ndarray) -> None:
    """Replace the rewards in `values` with returns. `sums` has a zero for each episode."""
    for i in range(len(values) - 1, -1, -1):
        values[i] += 0.0 if restart and values[i] != 0 else gamma * sums[episodes[i]]
        sums[episodes[i]] = values[i]
