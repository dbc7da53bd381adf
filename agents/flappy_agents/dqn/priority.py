"""Prioritized experience replay (Schaul et al., 2016), in its proportional variant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from flappy_agents.dqn.config import DQNConfig
from flappy_agents.fields import validate_fields

ERROR_FLOOR = 1e-3
INITIAL_PRIORITY_DECAY = 0.99

# Each is both an attribute and a checkpoint key.
_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "priorities", "row_sums")


class PrioritizedReplayBuffer(NStepReplayBuffer):
    """Samples a transition in proportion to its last TD error to the power `priority`. At 0 it is SB3's buffer.

    No importance-sampling correction is applied (beta = 0), so updates are biased toward high TD errors, which
    are mostly terminal transitions.

    Args:
        *args: The positional arguments of SB3's `ReplayBuffer`.
        n_steps: The length of n-step returns. `TunedDQN` passes its own.
        gamma: The discount of those returns. `TunedDQN` passes its own, and 1-step returns use the model's.
        priority: The exponent. Above 0 it needs `TunedDQN`, which reports the TD errors.
        **kwargs: The other arguments of SB3's `ReplayBuffer`.
    """

    _has_gamma = True
    _unreported_position: int | None = None

    def __init__(
        self, *args: Any, n_steps: int = 1, gamma: float | None = None, priority: float = 0.0, **kwargs: Any
    ) -> None:
        self._has_gamma = gamma is not None
        gamma = 1.0 if gamma is None else gamma
        validate_fields(DQNConfig, {"n_steps": n_steps, "gamma": gamma, "priority": priority})
        super().__init__(*args, n_steps=n_steps, gamma=gamma, **kwargs)
        self.priority = priority
        self.priorities = np.zeros(self.rewards.shape)
        self.row_sums = np.zeros(self.buffer_size)
        self.initial_priority = 1.0  # a moving average of each batch's highest

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = {"initial_priority": state.get("newcomer_priority")} | state  # its name in older pickles

    def add(self, *args: Any, **kwargs: Any) -> None:
        self.priorities[self.pos] = self.initial_priority
        self.row_sums[self.pos] = self.initial_priority * self.n_envs
        super().add(*args, **kwargs)

    def sample(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        if not self._has_gamma and self.n_steps > 1:
            raise ValueError(f"n_steps={self.n_steps} needs gamma in replay_buffer_kwargs too, or TunedDQN")
        batch = self._sample_by_priority(batch_size, env) if self.priority else super().sample(batch_size, env)
        return batch if self._has_gamma else batch._replace(discounts=None)

    def state_dict(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return views of the filled rows, and JSON values."""
        arrays = {name: getattr(self, name)[: self.size()] for name in _ARRAYS}
        return arrays, {"pos": self.pos, "full": self.full, "newcomer_priority": self.initial_priority}

    def load_state_dict(self, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]) -> None:
        """Restore `state_dict`."""
        for name in _ARRAYS:
            self._load_array(name, arrays[name])
        self.pos, self.full = metadata["pos"], metadata["full"]
        self.initial_priority = metadata["newcomer_priority"]

    def _load_array(self, name: str, saved: np.ndarray) -> None:
        if len(saved) >= len(getattr(self, name)):
            setattr(self, name, saved)  # a copy would double the memory
        else:
            getattr(self, name)[: len(saved)] = saved

    def _sample_by_priority(self, batch_size: int, env: Any) -> ReplayBufferSamples:
        if self._unreported_position not in (None, self.pos):
            raise ValueError(f"priority={self.priority} needs TunedDQN, or update_priorities after each sample")
        self._unreported_position = self.pos
        row_totals = self.row_sums[: self.size()].cumsum()
        rows = row_totals.searchsorted(np.random.random(batch_size) * row_totals[-1])
        env_totals = self.priorities[rows].cumsum(1)
        self._sampled = rows, (env_totals < np.random.random((batch_size, 1)) * env_totals[:, -1:]).sum(1)
        return self.get_transitions(*self._sampled, env)

    def update_priorities(self, errors: np.ndarray) -> None:
        """Set the priorities of the last sample from its TD errors."""
        self._unreported_position = None
        if self.priority:
            rows, envs = self._sampled
            self.priorities[rows, envs] = new = (np.abs(errors) + ERROR_FLOOR) ** self.priority
            self.row_sums[rows] = self.priorities[rows].sum(1)
            self.initial_priority += (1 - INITIAL_PRIORITY_DECAY) * (float(new.max()) - self.initial_priority)

    def get_transitions(self, rows: np.ndarray, envs: np.ndarray, env: Any = None) -> ReplayBufferSamples:
        """Return SB3's n-step transitions from given rows and envs. SB3 always draws the envs uniformly."""
        offsets = np.arange(self.n_steps)
        window = (rows[:, None] + offsets) % self.buffer_size, envs[:, None]
        ends = (self.dones[window] > 0) | (window[0] == (self.pos - 1) % self.buffer_size)
        ends[:, -1] = True
        last_offset = ends.argmax(1)[:, None]
        rewards = self._normalize_reward(self.rewards[window], env) * self.gamma**offsets * (offsets <= last_offset)
        last = (rows + last_offset[:, 0]) % self.buffer_size, envs
        parts = (
            self._normalize_obs(self.observations[rows, envs], env),
            self.actions[rows, envs],
            self._normalize_obs(self.next_observations[last], env),
            (self.dones[last] * (1 - self.timeouts[last]))[:, None],
            rewards.sum(1, keepdims=True).astype(np.float32),
            (self.gamma ** (last_offset + 1)).astype(np.float32),
        )
        return ReplayBufferSamples(*map(self.to_torch, parts))  # type: ignore[arg-type]
