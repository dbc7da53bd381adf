"""A policy's preference for flapping: the logit of its probability, or Q(flap) - Q(no flap)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

# From a batch of observations, in the env's or the policy's layout, to float32 logits of shape (batch,).
LogitFn = Callable[[np.ndarray], np.ndarray]

# Larger batches fall out of the CPU's cache, and cost more for each observation.
BATCH_SIZE = 128


def is_value_based(policy: object) -> bool:
    """Whether `policy` estimates Q-values, and so has no action distribution to sample."""
    return hasattr(policy, "q_net") or hasattr(policy, "quantile_net")


def compute_logits(policy: Any, observations: Any) -> torch.Tensor:
    """Compute differentiable logits for a batch of tensors. A recurrent policy starts from its initial state."""
    if hasattr(policy, "q_net"):
        values = policy.q_net(observations)
    elif hasattr(policy, "quantile_net"):
        values = policy.quantile_net(observations).mean(1)
    elif hasattr(policy, "lstm_hidden_state_shape"):
        layer_count, _, size = policy.lstm_hidden_state_shape
        state = torch.zeros(layer_count, len(observations), size, device=policy.device)
        episode_starts = torch.ones(len(observations), device=policy.device)
        values = policy.get_distribution(observations, (state, state), episode_starts)[0].distribution.logits
    else:
        values = policy.get_distribution(observations).distribution.logits
    return values[:, 1] - values[:, 0]


def make_logit_fn(policy: Any) -> LogitFn | None:
    """Return a `LogitFn` for an SB3 or sb3-contrib policy, or None if it exposes only `predict`."""
    if not is_value_based(policy) and not hasattr(policy, "get_distribution"):
        return None

    @torch.no_grad()
    def compute(observations: np.ndarray) -> np.ndarray:
        batches = policy.obs_to_tensor(observations)[0].split(BATCH_SIZE)
        return torch.cat([compute_logits(policy, batch) for batch in batches]).cpu().numpy()

    return compute
