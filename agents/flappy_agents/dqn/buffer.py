"""A replay buffer that stores each frame once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from flappy_agents.dqn.priority import PrioritizedReplayBuffer
from flappy_gym import resources

# Room for the extra frame that starts each episode. The store grows if episodes are shorter than 25 steps.
CAPACITY_FACTOR = 1.04


class FrameReplayBuffer(PrioritizedReplayBuffer):
    """SB3's n-step buffer for observations that end in `Stack`.

    SB3 stores both stacks of every transition: eight frames for each new one. Here it stores the frames'
    ids instead, so its sampling is unchanged, and the frames themselves go in one ring.
    """

    def __init__(self, buffer_size: int, observation_space: spaces.Box, *args: Any, **kwargs: Any) -> None:
        depth, *frame = observation_space.shape
        capacity = int(buffer_size * CAPACITY_FACTOR) + (depth + 2) * kwargs.get("n_envs", 1)
        size = capacity * (observation_space.low[0].nbytes + 16 * depth)
        resources.require_memory(f"a replay buffer of {buffer_size:,} transitions", size)
        frame_ids = spaces.Box(0, 2**62, (depth,), np.int64)
        super().__init__(buffer_size, frame_ids, *args, **kwargs)
        self.frames = np.zeros((capacity, *frame), observation_space.dtype)
        self.frames_stored = 0

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        frame_ids = self.next_observations[self.pos - 1].copy()
        # Comparing frames catches a reset in mid-episode, which a second `learn()` makes.
        discontinuous = (self._get_frames(frame_ids[:, -1]) != obs[:, -1]).reshape(len(obs), -1).any(1)
        episode_start = discontinuous | (self.dones[self.pos - 1] > 0) | (self.size() == 0)
        # Any other observation would be rebuilt wrongly from its newest frame.
        if self.size() < obs.shape[1] and (next_obs[:, :-1] != obs[:, 1:]).any():
            raise ValueError("FrameReplayBuffer needs observations whose last preprocessing step is Stack")
        if episode_start.any():
            if (obs[episode_start] != obs[episode_start, :1]).any():
                raise ValueError("FrameReplayBuffer needs observations from Stack, starting at an episode's first")
            frame_ids[episode_start] = self._store_frames(obs[episode_start, -1])[:, None]
        next_frame_ids = np.column_stack([frame_ids[:, 1:], self._store_frames(next_obs[:, -1])])
        super().add(frame_ids, next_frame_ids, action, reward, done, infos)

    def state_dict(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        arrays, metadata = super().state_dict()
        arrays["frames"] = self.frames[: self.frames_stored]
        return arrays, metadata | {"frames_stored": self.frames_stored, "frame_capacity": len(self.frames)}

    def load_state_dict(self, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]) -> None:
        super().load_state_dict(arrays, metadata)
        capacity = max(metadata["frame_capacity"], len(self.frames))
        self.frames = np.zeros((capacity, *self.frames.shape[1:]), self.frames.dtype)
        self._load_array("frames", arrays["frames"])
        self.frames_stored = metadata["frames_stored"]

    def _store_frames(self, frames: np.ndarray) -> np.ndarray:
        oldest = int(self.observations[self.pos].min()) if self.full else 0
        needed = self.frames_stored + len(frames) - oldest
        if needed > len(self.frames):
            larger = np.zeros((int(needed * 1.1), *self.frames.shape[1:]), self.frames.dtype)
            for frame_ids in np.array_split(np.arange(oldest, self.frames_stored), 64):
                larger[frame_ids % len(larger)] = self._get_frames(frame_ids)
            self.frames = larger
        frame_ids = self.frames_stored + np.arange(len(frames))
        self.frames[frame_ids % len(self.frames)] = frames
        self.frames_stored += len(frames)
        return frame_ids

    def _get_frames(self, frame_ids: np.ndarray) -> np.ndarray:
        return self.frames[frame_ids % len(self.frames)]

    def _normalize_obs(self, obs: Any, env: Any = None) -> Any:  # type: ignore[override]
        # Every sampled observation passes through here on its way out.
        return super()._normalize_obs(self._get_frames(obs), env)

    def to_torch(self, array: np.ndarray, copy: bool = False) -> torch.Tensor:
        return super().to_torch(array, copy)  # samples are newly allocated already

    def reset(self) -> None:
        super().reset()
        self.frames_stored = 0
