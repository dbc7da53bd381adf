"""Input centering: subtracting each input's mean, which the policy measures early in training."""

import torch
from gymnasium import spaces
from torch import nn

from flappy_agents.features import ScaledFeatures
from flappy_agents.sparse import SparseLinear, subtract_first_image

# These bound the gain of an input that was constant while it was measured.
MIN_PIXEL_VARIANCE, MIN_ELEMENT_VARIANCE = 1e-6, 1e-2


class InputCentering(nn.Module):
    """Subtracts a running mean and divides by a standard deviation. It starts as the identity.

    Args:
        size: The largest number of inputs.
        step_count: The statistics are frozen after this many env steps.
        is_image: Divide all inputs by one deviation. A pixel's own would magnify the pixels that rarely change.
    """

    mean: torch.Tensor
    square_mean: torch.Tensor
    scale: torch.Tensor
    measured_steps: torch.Tensor
    remaining_steps: torch.Tensor

    def __init__(self, size: int, step_count: int, is_image: bool) -> None:
        super().__init__()
        self.is_image = is_image
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("square_mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("measured_steps", torch.tensor(0))
        self.register_buffer("remaining_steps", torch.tensor(step_count))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return (inputs - self.mean[: inputs.shape[1]]).mul_(self.scale[: inputs.shape[1]])

    def apply_layer(self, layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
        """Return `layer(self(inputs))` for an image, without the two passes over `inputs`."""
        if deltas := subtract_first_image(inputs):
            return torch.addcmul(layer(self(inputs[:1])), SparseLinear.apply(deltas, layer.weight), self.scale[0])
        offset = layer(self.mean[: inputs.shape[1]] * -self.scale[0])
        return torch.addcmul(offset, nn.functional.linear(inputs.float(), layer.weight), self.scale[0])

    def update_statistics(self, inputs: torch.Tensor, step_count: int) -> None:
        """Add `inputs`, of shape (batch, size), as a sample of `step_count` env steps."""
        self.measured_steps += step_count
        self.remaining_steps -= step_count
        weight = step_count / int(self.measured_steps)
        mean = self.mean[: inputs.shape[1]].lerp_(inputs.mean(0), weight)
        square_mean = self.square_mean[: inputs.shape[1]].lerp_(inputs.square().mean(0), weight)
        variance = (square_mean - mean.square()).clamp(min=0)
        variance = variance.mean() + MIN_PIXEL_VARIANCE if self.is_image else variance + MIN_ELEMENT_VARIANCE
        self.scale.copy_(variance.rsqrt())


class CenteredInputFeatures(ScaledFeatures):
    """`ScaledFeatures`, followed by `InputCentering` over `centering_steps` env steps."""

    def __init__(self, observation_space: spaces.Box, centering_steps: int) -> None:
        super().__init__(observation_space)
        self.centering = InputCentering(self.features_dim, centering_steps, len(observation_space.shape) > 1)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.centering(super().forward(observations))

    def measure_inputs(self, observations: torch.Tensor, previous_actions: torch.Tensor, step_count: int) -> None:
        """Update the statistics from a sample of a rollout of `step_count` env steps."""
        self.centering.update_statistics(super().forward(observations), step_count)
