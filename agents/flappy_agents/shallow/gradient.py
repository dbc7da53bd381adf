"""The two factors of each step's gradient: its return, and the weight on its logit."""

import numpy as np
import torch

from flappy_gym.heuristics import mix
from flappy_gym.kernels.jit import kernel


def compute_advantages(
    rewards: np.ndarray, episodes: np.ndarray, gamma: float, returns: str, baseline: str
) -> np.ndarray:
    """Return standardized returns for steps in time order, where step i belongs to episode `episodes[i]`.

    Args:
        rewards: A reward for each step.
        episodes: A non-negative episode index for each step.
        gamma: The discount.
        returns: "full" discounts to the end of the episode. "restarted" restarts at each nonzero reward.
        baseline: Standardize across the whole "batch", or within each episode ("per-game").
    """
    values = np.empty(len(rewards))
    _discount(rewards, episodes, gamma, returns == "restarted", np.zeros(episodes.max() + 1), values)
    groups = episodes if baseline == "per-game" else np.zeros_like(episodes)
    steps = np.bincount(groups)
    values -= (np.bincount(groups, values) / steps)[groups]
    deviations = np.sqrt(np.bincount(groups, values**2) / steps)
    return values / np.where(deviations > 1e-12, deviations, np.inf)[groups]


def compute_logit_gradients(
    logits: np.ndarray, actions: np.ndarray, advice: np.ndarray, influence: float, rule: str, kind: str
) -> np.ndarray:
    """Return the objective's derivative by each step's logit, for a return of 1.

    "log-likelihood" is the derivative of the executed action's log-probability under the mixture, which
    without advice is `action - p`. "one-minus-p" is the thesis's `1 - p'`, whichever action was taken.
    """
    z = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    p = mix(torch.sigmoid(z), torch.from_numpy(advice), torch.tensor(influence, dtype=torch.float64), rule)
    if kind == "one-minus-p":
        return (1 - p).detach().numpy()
    log_likelihood = torch.where(torch.from_numpy(actions), p, 1 - p).log().sum()
    return torch.autograd.grad(log_likelihood, z)[0].numpy()


@kernel
def _discount(
    rewards: np.ndarray,
    episodes: np.ndarray,
    gamma: float,
    restart: bool,
    future_returns: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(rewards) - 1, -1, -1):
        out[i] = rewards[i] + (0.0 if restart and rewards[i] != 0 else gamma * future_returns[episodes[i]])
        future_returns[episodes[i]] = out[i]
