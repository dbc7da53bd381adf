"""Network inputs for observations that are not fed to a CNN."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

# Most of a state's range is far from where decisions are made, so the range maps to a few units, not to one.
STATE_SPREAD = 3.0
MIN_IMAGE_SIDE = 36  # of SB3's CNN


class ScaledFeatures(BaseFeaturesExtractor):
    """Flattens an image. Centers and scales a state vector, whose units are PLE's pixels, by its bounds."""

    centre: torch.Tensor  # a checkpoint key
    scale: torch.Tensor

    def __init__(self, observation_space: spaces.Box) -> None:
        low, high = observation_space.low, observation_space.high
        super().__init__(observation_space, low.size)
        self.scaled = low.ndim == 1 and observation_space.is_bounded()
        if self.scaled:
            self.register_buffer("centre", torch.tensor((low + high) / 2, dtype=torch.float32))
            width = np.where(high > low, high - low, 1)
            self.register_buffer("scale", torch.tensor(2 * STATE_SPREAD / width, dtype=torch.float32))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return (observations - self.centre) * self.scale if self.scaled else observations.flatten(1)
