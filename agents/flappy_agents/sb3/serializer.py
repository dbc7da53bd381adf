"""Saving and restoring an SB3 model without pickle. A test checks the private attributes that it uses."""

import numbers
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_agents.storage.checkpoint import Arrays

# Each is both an attribute and a checkpoint key. Only DQN has the last two.
COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "_n_calls", "exploration_rate")

State = tuple[dict[str, Arrays], dict[str, Any]]


def get_policy_weights(policy: torch.nn.Module) -> Arrays:
    """Return a copy of `policy.state_dict()` as NumPy arrays."""
    return {name: value.cpu().numpy().copy() for name, value in policy.state_dict().items()}


def load_policy_weights(policy: torch.nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Restore `get_policy_weights`."""
    policy.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


class ModelSerializer:
    """Saves the policy, optimizer, counters and statistics of `model`, and its `env`, between updates."""

    def __init__(self, model: Any, env: FlappyVecEnv) -> None:
        self.model, self.env = model, env

    def state_dict(self) -> State:
        """Return groups of arrays, and JSON values."""
        policy = self.model.policy
        optimizer = {
            f"{index}.{name}": torch.as_tensor(value).cpu().numpy()
            for index, values in policy.optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }
        arrays = {"policy": get_policy_weights(policy), "optimizer": optimizer}
        if self.env.unwrapped_envs.has_reset:  # before that, the env has not consumed the run's seed
            arrays["env"] = self.env.unwrapped_envs.snapshot()
        counters = {name: getattr(self.model, name) for name in COUNTERS if hasattr(self.model, name)}
        logger, episodes = self.model.logger, self.model.ep_info_buffer or ()
        scalars = {
            name: (float(value), logger.name_to_excluded[name])
            for name, value in logger.name_to_value.items()
            if isinstance(value, numbers.Real)
        }
        recent_episodes = [{"r": float(episode["r"]), "l": int(episode["l"])} for episode in episodes]
        return arrays, counters | {"scalars": scalars, "recent_episodes": recent_episodes}

    def load_state_dict(self, arrays: Mapping[str, Arrays], metadata: Mapping[str, Any]) -> None:
        """Restore `state_dict`."""
        policy = self.model.policy
        load_policy_weights(policy, arrays["policy"])
        optimizer_state = policy.optimizer.state_dict()
        parameters = [parameter for group in policy.optimizer.param_groups for parameter in group["params"]]
        for key, array in arrays.get("optimizer", {}).items():
            index, name = key.split(".")
            value, parameter = torch.from_numpy(array), parameters[int(index)]
            if value.shape == parameter.shape:  # fused optimizers need the parameter's memory layout
                value = torch.empty_like(parameter).copy_(value)
            optimizer_state["state"].setdefault(int(index), {})[name] = value
        policy.optimizer.load_state_dict(optimizer_state)
        if "env" in arrays:
            self.env.reset()  # consumes the pending seeds, which would rewind the courses at the next reset
            self.env.unwrapped_envs.restore(arrays["env"])
        for name in metadata.keys() & COUNTERS:
            setattr(self.model, name, metadata[name])
        for name, (value, excluded_formats) in metadata["scalars"].items():
            self.model.logger.record(name, value, tuple(excluded_formats))
        self.model.ep_info_buffer = deque(metadata["recent_episodes"], self.model._stats_window_size)
        self.model.ep_success_buffer = deque(maxlen=self.model._stats_window_size)


class RolloutSerializer(ModelSerializer):
    """Adds the episodes in progress, and the global generators from which SB3 samples."""

    def state_dict(self) -> State:
        arrays, metadata = super().state_dict()
        model = self.model
        arrays["play"] = self.env.state_dict() | {
            "observations": np.asarray(model._last_obs),
            "episode_starts": np.asarray(model._last_episode_starts),
        }
        arrays["torch_rng"] = {"cpu": torch.get_rng_state().numpy()}
        if model.device.type == "cuda":
            arrays["torch_rng"]["cuda"] = torch.cuda.get_rng_state(model.device).numpy()
        rng: Any = np.random.get_state(legacy=False)
        rng["state"]["key"] = rng["state"]["key"].tolist()
        return arrays, metadata | {"rng": rng, "action_rng": model.action_space.np_random.bit_generator.state}

    def load_state_dict(self, arrays: Mapping[str, Arrays], metadata: Mapping[str, Any]) -> None:
        super().load_state_dict(arrays, metadata)
        model, rollout = self.model, arrays["play"]
        self.env.load_state_dict(rollout)
        model._last_obs, model._last_episode_starts = rollout["observations"], rollout["episode_starts"]
        for device, state in arrays.get("torch_rng", {}).items():
            if device == "cpu":
                torch.set_rng_state(torch.from_numpy(state))
            elif model.device.type == "cuda":
                torch.cuda.set_rng_state(torch.from_numpy(state), model.device)
        np.random.set_state(metadata["rng"])
        model.action_space.np_random.bit_generator.state = metadata["action_rng"]
