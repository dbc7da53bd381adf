"""The rollout buffer."""

import copy
from collections.abc import Generator

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from flappy_agents.ppo.update import Transitions, get_previous_actions
from flappy_gym.heuristics import NO_ADVICE


class AdviceRolloutBuffer(RolloutBuffer):
    """SB3's rollout buffer with the advice that was mixed into each action. It allocates its arrays once."""

    def reset(self) -> None:
        if not hasattr(self, "advice"):
            super().reset()
            self.advice = np.full_like(self.values, NO_ADVICE)
            self.influences = np.zeros_like(self.values)
        self.pos, self.full = 0, False

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples]:
        return RolloutBuffer.get(copy.copy(self), batch_size)  # SB3's replaces the arrays with flattened ones

    def get_transitions(self) -> Transitions:
        """Return the rollout in step order, as CPU tensors that may share this buffer's memory."""
        actions = torch.from_numpy(self.actions[..., 0]).float()
        arrays = (self.log_probs, self.values, self.advantages, self.returns, np.ones_like(self.values))
        tensors = (
            torch.from_numpy(self.observations),
            actions,
            *map(torch.from_numpy, (*arrays, self.advice, self.influences)),
            get_previous_actions(actions, torch.from_numpy(self.episode_starts)),
        )
        return Transitions._make(tensor.flatten(0, 1) for tensor in tensors)
