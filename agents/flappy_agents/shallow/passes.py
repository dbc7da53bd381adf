"""A policy's forward passes during a rollout, and the backward pass over all of them."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor

from flappy_agents.sb3.logits import compute_logits
from flappy_agents.shallow.buffer import SpooledObservationBuffer
from flappy_agents.shallow.policy import ShallowPolicy
from flappy_agents.shallow.sparse import DeltaBatch, SparseDeltaLinear


class DensePasses:
    """For any policy and features extractor. The backward pass repeats the forward pass, a chunk at a time."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self._policy = policy
        self._keys = list(getattr(policy.observation_space, "spaces", ()))  # of a Dict space

    def reset(self) -> None:
        """Start a batch with the policy's current weights."""
        self._inputs = SpooledObservationBuffer()

    def forward(self, observations: Any, rows: np.ndarray) -> torch.Tensor:
        """Return the flap logits of `observations[rows]`, and store those inputs."""
        arrays = [observations[key][rows] for key in self._keys] or [observations[rows]]
        self._inputs.append(arrays)
        return self._compute_logits(arrays)

    def backward(self, logit_gradients: torch.Tensor) -> None:
        """Accumulate the parameters' gradients, given the loss's gradient by every logit of the batch."""
        for chunk in self._inputs.iter_chunks():
            self._backward_chunk(chunk, logit_gradients[: len(chunk[0])])
            logit_gradients = logit_gradients[len(chunk[0]) :]

    def _backward_chunk(self, chunk: list[np.ndarray], logit_gradients: torch.Tensor) -> None:
        self._compute_logits(chunk).backward(logit_gradients)

    def _compute_logits(self, arrays: list[np.ndarray]) -> torch.Tensor:
        observations = dict(zip(self._keys, arrays, strict=True)) if self._keys else arrays[0]
        return compute_logits(self._policy, obs_as_tensor(observations, self._policy.device))


class SparsePasses(DensePasses):
    """For `ShallowPolicy` on flattened observations. It stores only their deltas."""

    _policy: ShallowPolicy

    def __init__(self, policy: ShallowPolicy, layer: SparseDeltaLinear) -> None:
        super().__init__(policy)
        self._layer, self._head = layer, policy.actor[1:]

    def reset(self) -> None:
        super().reset()
        self._layer.refresh()

    def forward(self, observations: Any, rows: np.ndarray) -> torch.Tensor:
        batch = self._layer.encode(self._policy.compute_features(observations).contiguous().numpy(), rows)
        self._inputs.append((batch.starts[1:] - batch.starts[:-1], batch.pixels, batch.deltas))
        return self._head(self._layer.forward(batch))[:, 0]

    def backward(self, logit_gradients: torch.Tensor) -> None:
        super().backward(logit_gradients)
        self._policy.actor[0].get_parameter("weight").grad = self._layer.take_gradient()

    def _backward_chunk(self, chunk: list[np.ndarray], logit_gradients: torch.Tensor) -> None:
        counts, pixels, deltas = chunk
        batch = DeltaBatch(np.cumulative_sum(counts, include_initial=True), pixels, deltas)
        hidden = self._layer.forward(batch).requires_grad_()
        self._head(hidden).backward(logit_gradients[:, None])
        assert hidden.grad is not None
        self._layer.backward(batch, hidden.grad)


def create_passes(policy: ActorCriticPolicy) -> DensePasses:
    """Return the sparse passes where they apply, and otherwise the dense ones."""
    if type(policy) is ShallowPolicy and (layer := policy.create_sparse_layer()):
        return SparsePasses(policy, layer)
    return DensePasses(policy)
