"""How a config becomes an SB3 policy and model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecTransposeImage

from flappy_agents.config.base import Config
from flappy_agents.errors import RunError
from flappy_agents.sb3.recorder import Recorder, StepRecorder
from flappy_agents.sb3.serializer import ModelSerializer, RolloutSerializer
from flappy_agents.sb3.vec_env import FlappyVecEnv, make_vec_env
from flappy_agents.storage.checkpoint import Arrays
from flappy_gym.games import get_game


class AlgorithmAdapter[C: Config](ABC):
    """Builds an algorithm's policy and model from `config`. The defaults suit SB3's on-policy algorithms.

    Attributes:
        recorder_class: The callback that logs episodes and updates.
        serializer_class: Saves and restores all that a resume needs.
    """

    recorder_class: ClassVar[type[Recorder]] = StepRecorder
    serializer_class: ClassVar[type[ModelSerializer]] = RolloutSerializer

    def __init__(self, config: C) -> None:
        self.config = config

    @abstractmethod
    def get_policy_spec(self, observation_space: spaces.Box) -> tuple[type[BasePolicy], dict[str, Any]]:
        """Return the policy's class and kwargs for a space. Images are channels first, as SB3 passes them."""

    @abstractmethod
    def create_model(self, **kwargs: Any) -> BaseAlgorithm:
        """Return the model.

        Args:
            **kwargs: SB3's `policy`, `policy_kwargs`, `env`, `learning_rate`, `gamma`, `seed` and `device`.
        """

    def create_env(self) -> FlappyVecEnv:
        """Return the training env."""
        config = self.config
        kwargs = config.env_kwargs | {"max_episode_steps": config.max_episode_steps}
        return make_vec_env(config.env_id, config.n_envs, env_kwargs=kwargs)

    def create_policy(self, observation_space: spaces.Box) -> BasePolicy:
        """Return an untrained policy for inference, which has no optimizer."""
        policy_class, kwargs = self.get_policy_spec(observation_space)
        kwargs = kwargs | {"optimizer_class": lambda *_, **__: None}  # a torch optimizer imports many modules
        action_space: spaces.Discrete = spaces.Discrete(len(get_game(self.config.game).actions))
        return policy_class(observation_space, action_space, ConstantSchedule(0), **kwargs)

    def complete_weights(self, policy: Any, weights: Arrays) -> Arrays:
        """Return the `weights` of `start_from`, with values for any parameters of `policy` that they may lack."""
        return weights

    def create_stock_model(self, policy: Any, env: FlappyVecEnv) -> BaseAlgorithm:
        """Return a model with `policy`'s weights whose class is SB3's own, to be saved as a zip."""
        raise RunError(f"{self.config.algorithm} cannot be exported as a zip: use .safetensors")


class StepSchedule:
    """An SB3 schedule that calls `get_value`, and ignores the progress. A saved model gets its current value."""

    def __init__(self, get_value: Callable[[], float]) -> None:
        self._get_value = get_value

    def __call__(self, _progress_remaining: float) -> float:
        return self._get_value()

    def __reduce__(self) -> tuple[Any, ...]:
        return ConstantSchedule, (self._get_value(),)


def validate_device(name: str) -> str:
    """Return `name` if it is "auto", "cpu" or a CUDA device that exists."""
    if not (match := re.fullmatch(r"auto|cpu|(cuda)(?::(\d+))?", name)):
        raise RunError(f"device must be auto, cpu, cuda or cuda:INDEX, not {name!r}")
    if match[1] and int(match[2] or 0) >= (count := torch.cuda.device_count()):
        raise RunError(f"device is {name!r}, but torch finds {count or 'no'} CUDA device{'s' * (count > 1)}")
    return name


def get_policy_space(space: spaces.Box) -> spaces.Box:
    """Return an env's observation space as SB3 passes it to a policy: with an image's channels first."""
    is_channels_last = is_image_space(space) and not is_image_space_channels_first(space)
    return VecTransposeImage.transpose_space(space) if is_channels_last else space
