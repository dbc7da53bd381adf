"""Network inputs for observations that are not fed to a CNN."""

import traceback

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

# Most of a state's range is far from where decisions are made, so the range maps to a few units, not to one.
STATE_SPREAD = 3.0
MIN_IMAGE_SIDE = 36  # of SB3's CNN


class ScaledFeatures(BaseFeaturesExtractor):
    """Flattens an image. Centers and scales a state vector, whose units are PLE's pixels, by its bounds.

    It leaves a vector unchanged in a model whose env normalizes observations with `VecNormalize`.
    """

    centre: torch.Tensor  # a checkpoint key
    scale: torch.Tensor

    def __init__(self, observation_space: spaces.Box) -> None:
        low, high = observation_space.low, observation_space.high
        super().__init__(observation_space, low.size)
        self.scaled = low.ndim == 1 and observation_space.is_bounded()
        if self.scaled:
            center, scale = (low + high) / 2, 2 * STATE_SPREAD / np.where(high > low, high - low, 1)
            if _is_model_env_normalized():
                center, scale = np.zeros_like(center), np.ones_like(scale)
            self.register_buffer("centre", torch.tensor(center, dtype=torch.float32))
            self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return (observations - self.centre) * self.scale if self.scaled else observations.flatten(1)


def _is_model_env_normalized() -> bool:
    """Whether the SB3 model that is building its policy receives observations from `VecNormalize`.

    That wrapper keeps the raw bounds in its space, and SB3 passes a policy nothing but the spaces. So the model,
    which may be one of SB3's own, is only reachable through the call stack.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "_setup_model" and isinstance(
            model := frame.f_locals.get("self"), BaseAlgorithm
        ):
            normalizer = model.get_vec_normalize_env()
            return normalizer is not None and normalizer.norm_obs
    return False
