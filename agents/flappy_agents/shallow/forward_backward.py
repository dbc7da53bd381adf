"""A policy's forward passes during a rollout, and the backward pass over all of them."""

import pickle
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor

from flappy_agents.sb3.logits import compute_logits
from flappy_agents.shallow.policy import ShallowPolicy

MAX_MEMORY_BYTES = 256 * 2**20  # more inputs than this go to an anonymous temporary file
CHUNK_STEPS, CHUNK_BYTES = 512, 8 * 2**20


class DenseForwardBackward:
    """For any policy. It stores a batch's inputs, and the backward pass repeats the forward pass in chunks."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self._policy = policy
        self._keys = list(getattr(policy.observation_space, "spaces", ()))  # of a Dict space

    def reset(self) -> None:
        """Start a batch with the policy's current weights."""
        self._file = tempfile.SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        self._chunk: list[Sequence[np.ndarray]] = []
        self._chunk_steps = 0

    def forward(self, observations: Any, rows: np.ndarray) -> np.ndarray:
        """Return the flap logits of `observations[rows]`, and store those inputs."""
        arrays = [observations[key][rows] for key in self._keys] or [observations[rows]]
        self._store_inputs(arrays)
        return self._compute_logits(arrays).numpy()

    def backward(self, logit_gradients: torch.Tensor) -> None:
        """Accumulate the parameters' gradients, given the loss's gradient by every logit of the batch."""
        self._write_chunk()
        with self._file as file:
            file.seek(0)
            while len(logit_gradients):
                chunk = pickle.load(file)
                self._backward_chunk(chunk, logit_gradients[: len(chunk[0])])
                logit_gradients = logit_gradients[len(chunk[0]) :]

    def _store_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        """The first of `arrays` has a row for each step."""
        self._chunk.append(arrays)
        self._chunk_steps += len(arrays[0])
        if self._chunk_steps >= min(CHUNK_STEPS, CHUNK_BYTES * len(arrays[0]) / arrays[0].nbytes):
            self._write_chunk()

    def _write_chunk(self) -> None:
        pickle.dump([np.concatenate(parts) for parts in zip(*self._chunk, strict=True)], self._file)
        self._chunk, self._chunk_steps = [], 0

    def _backward_chunk(self, chunk: list[np.ndarray], logit_gradients: torch.Tensor) -> None:
        self._compute_logits(chunk).backward(logit_gradients)

    def _compute_logits(self, arrays: list[np.ndarray]) -> torch.Tensor:
        observations = dict(zip(self._keys, arrays, strict=True)) if self._keys else arrays[0]
        return compute_logits(self._policy, obs_as_tensor(observations, self._policy.device)).diff()[:, 0]


class SparseForwardBackward(DenseForwardBackward):
    """For `ShallowPolicy` on flattened observations. It stores only their deltas."""

    _policy: ShallowPolicy

    def __init__(self, policy: ShallowPolicy) -> None:
        super().__init__(policy)
        self._layer, self._head = policy.create_sparse_layer(), policy.actor[1:]
        self._negative_slope = getattr(self._head[0], "negative_slope", 0)

    def reset(self) -> None:
        super().reset()
        self._layer.refresh()
        self._head_weights = [weight.detach().numpy() for weight in self._head.parameters()]

    def forward(self, observations: Any, rows: np.ndarray) -> np.ndarray:
        # This runs at every step on a few envs, where torch's overhead would exceed the arithmetic.
        if observations.dtype == np.float32 and observations.ndim > 2:
            features = observations.reshape(len(observations), -1)
        else:
            features = self._policy.compute_features(observations).contiguous().numpy()
        starts, pixels, deltas = batch = self._layer.encode(features, rows)
        self._store_inputs((starts[1:] - starts[:-1], pixels, deltas))
        values = self._layer.forward(batch)
        for weight in self._head_weights:
            values = np.maximum(values, self._negative_slope * values) @ weight
        return values[:, 0]

    def backward(self, logit_gradients: torch.Tensor) -> None:
        super().backward(logit_gradients)
        self._policy.actor[0].get_parameter("weight").grad = self._layer.take_gradient()

    def _backward_chunk(self, chunk: list[np.ndarray], logit_gradients: torch.Tensor) -> None:
        counts, pixels, deltas = chunk
        batch = np.cumulative_sum(counts, include_initial=True), pixels, deltas
        hidden = torch.from_numpy(self._layer.forward(batch)).requires_grad_()
        self._head(hidden).backward(logit_gradients[:, None])
        assert hidden.grad is not None
        self._layer.backward(batch, hidden.grad)
