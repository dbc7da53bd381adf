"""The adapter, recorder and serializer of DQN."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy

from flappy_agents.config.base import interpolate
from flappy_agents.dqn.algorithm import EXTENSION_FIELDS, TunedDQN
from flappy_agents.dqn.buffer import FrameReplayBuffer
from flappy_agents.dqn.config import DQNConfig
from flappy_agents.dqn.priority import PrioritizedReplayBuffer
from flappy_agents.errors import RunError
from flappy_agents.features import MIN_IMAGE_SIDE, ScaledFeatures
from flappy_agents.sb3.adapter import AlgorithmAdapter, StepSchedule, get_policy_space
from flappy_agents.sb3.advice import ADVICE_FIELDS
from flappy_agents.sb3.recorder import StepRecorder
from flappy_agents.sb3.serializer import RolloutSerializer, State
from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_agents.storage.checkpoint import Arrays
from flappy_gym import resources
from flappy_gym.preprocess import Stack

# `DQN.load` allocates its replay buffer at once, at eight times the memory of `FrameReplayBuffer`.
EXPORTED_BUFFER_SIZE = 10_000

_SB3_FIELDS = ("learning_starts", "batch_size", "train_freq", "target_update_interval", "exploration_final_eps")


class DQNRecorder(StepRecorder):
    """Adds epsilon to updates.csv."""

    model: DQN

    def get_metrics(self) -> dict[str, float]:
        return super().get_metrics() | {"epsilon": self.model.exploration_rate}


class DQNSerializer(RolloutSerializer):
    """Adds the replay buffer."""

    def state_dict(self) -> State:
        arrays, metadata = super().state_dict()
        arrays["replay"], metadata["replay"] = self.model.replay_buffer.state_dict()
        return arrays, metadata

    def load_state_dict(self, arrays: Mapping[str, Arrays], metadata: Mapping[str, Any]) -> None:
        super().load_state_dict(arrays, metadata)
        self.model.replay_buffer.load_state_dict(arrays["replay"], metadata["replay"])


class DQNAdapter(AlgorithmAdapter[DQNConfig]):
    """Builds stock `DQN`, or `TunedDQN` if the config uses an extension."""

    recorder_class = DQNRecorder
    serializer_class = DQNSerializer

    def get_policy_spec(self, observation_space: spaces.Box) -> tuple[type[BasePolicy], dict[str, Any]]:
        decay = self.config.weight_decay
        optimizer_class = torch.optim.AdamW if decay else torch.optim.Adam
        kwargs = {"optimizer_class": optimizer_class, "optimizer_kwargs": {"fused": True, "weight_decay": decay}}
        if not is_image_space(observation_space):
            return DQNPolicy, kwargs | {"features_extractor_class": ScaledFeatures, "net_arch": [256, 256]}
        if min(observation_space.shape[1:]) < MIN_IMAGE_SIDE:
            raise RunError(f"the CNN needs images of {MIN_IMAGE_SIDE} pixels a side, not {observation_space.shape}")
        return CnnPolicy, kwargs

    def create_model(self, **kwargs: Any) -> DQN:
        config, env = self.config, kwargs["env"]
        size = config.batch_size * 32 * spaces.flatdim(env.observation_space)  # eight float32 copies of each input
        resources.require_memory(f"a batch of {config.batch_size:,} transitions", size)
        settings = {name: getattr(config, name) for name in (*EXTENSION_FIELDS, *ADVICE_FIELDS)}
        extensions = {name: value for name, value in settings.items() if value != getattr(DQNConfig, name)}
        model = (TunedDQN if extensions or config.priority else DQN)(
            buffer_size=config.buffer_size,
            replay_buffer_class=self._select_buffer_class(env),
            replay_buffer_kwargs={"n_steps": config.n_steps, "gamma": config.gamma, "priority": config.priority},
            **{name: getattr(config, name) for name in _SB3_FIELDS},
            **extensions,
            **kwargs,
        )
        final_epsilon, steps = config.exploration_final_eps, config.exploration_steps
        model.exploration_schedule = StepSchedule(
            lambda: interpolate(1, final_epsilon, model.num_timesteps / steps)
        )
        return model

    def create_policy(self, observation_space: spaces.Box) -> BasePolicy:
        return super().create_policy(observation_space).to(memory_format=torch.channels_last)

    def create_stock_model(self, policy: DQNPolicy, env: FlappyVecEnv) -> DQN:
        config, weights = self.config, policy.state_dict()
        policy_class, policy_kwargs = self.get_policy_spec(policy.observation_space)  # type: ignore[arg-type]
        if policy_class is DQNPolicy:
            policy_kwargs["features_extractor_class"] = FlattenExtractor
            _fold_input_scaling(weights)
        kwargs = {name: getattr(config, name) for name in ("batch_size", "gamma", "n_steps")}
        kwargs["learning_rate"] = config.final_learning_rate or config.learning_rate
        kwargs["buffer_size"] = min(config.buffer_size, EXPORTED_BUFFER_SIZE)
        model = DQN(policy_class, env, policy_kwargs=policy_kwargs, device="cpu", **kwargs)  # type: ignore[arg-type]
        model.policy.load_state_dict(weights)
        # `DQN.load` then selects the n-step buffer itself. With a saved class it would warn.
        model.replay_buffer_class, model.replay_buffer_kwargs = None, {}
        return model

    def _select_buffer_class(self, env: FlappyVecEnv) -> type[PrioritizedReplayBuffer]:
        space: Any = env.observation_space
        steps = env.unwrapped_envs.preprocess_steps
        if steps and isinstance(steps[-1], Stack) and get_policy_space(space) is space:  # not transposed
            return FrameReplayBuffer
        size = self.config.buffer_size
        resources.require_memory(f"a replay buffer of {size:,} transitions", size * (2 * space.low.nbytes + 20))
        return PrioritizedReplayBuffer


def _fold_input_scaling(weights: dict[str, torch.Tensor]) -> None:
    """Move `ScaledFeatures`, which plain SB3 lacks, into the first layer of both networks."""
    for network in ("q_net", "q_net_target"):
        if (scale := weights.pop(f"{network}.features_extractor.scale", None)) is not None:
            center = weights.pop(f"{network}.features_extractor.centre")
            weight = weights[f"{network}.q_net.0.weight"] = weights[f"{network}.q_net.0.weight"] * scale
            weights[f"{network}.q_net.0.bias"] = weights[f"{network}.q_net.0.bias"] - weight @ center
