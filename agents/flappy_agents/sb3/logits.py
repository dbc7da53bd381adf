"""The action logits of any SB3 policy. Those of a DQN are its Q-values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

# From observations, in the env's or the policy's layout, to float32 logits of shape (batch, action_count).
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
    return values


def make_logit_fn(policy: Any) -> LogitFn | None:
    """Return a `LogitFn` for a policy's current weights, or None if it exposes only `predict`."""
    if not is_value_based(policy) and not hasattr(policy, "get_distribution"):
        return None
    if policy.training:
        policy.set_training_mode(False)

    def compute_in_batches(observations: torch.Tensor) -> torch.Tensor:
        return torch.cat([compute_logits(policy, batch) for batch in observations.split(BATCH_SIZE)])

    compute = policy.create_logit_fn() if hasattr(policy, "create_logit_fn") else compute_in_batches
    shape, device = policy.observation_space.shape, policy.device

    @torch.no_grad()
    def compute_from_array(observations: np.ndarray) -> np.ndarray:
        if np.shape(observations)[1:] == shape:  # SB3's checks take a fifth of a small network's time
            return compute(torch.tensor(np.ascontiguousarray(observations), device=device)).cpu().numpy()
        return compute(policy.obs_to_tensor(observations)[0]).cpu().numpy()

    return compute_from_array
