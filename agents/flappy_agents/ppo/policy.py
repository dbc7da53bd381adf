"""The actor-critic network."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from flappy_agents.features import ScaledFeatures
from flappy_agents.ppo.centering import CenteredInputFeatures
from flappy_agents.ppo.features import TrajectoryFeatures

HEAD_WEIGHT_SCALE = 0.1


class SharedTrunk(nn.Sequential):
    """Dense layers that the actor and the critic share, with LayerNorm after the first."""

    def __init__(self, input_size: int, layer_sizes: list[int], activation_fn: type[nn.Module]) -> None:
        layers: list[nn.Module] = []
        for size in layer_sizes:
            normalization = [] if layers else [nn.LayerNorm(size)]
            layers += [nn.Linear(input_size, size), *normalization, activation_fn()]
            input_size = size
        super().__init__(*layers)
        self.latent_dim_pi = self.latent_dim_vf = input_size

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        latent = self.forward_actor(features)
        return latent, latent

    def forward_actor(self, features: torch.Tensor) -> torch.Tensor:
        return nn.Sequential.forward(self, features)

    forward_critic = forward_actor


class DensePolicy(ActorCriticPolicy):
    """SB3's actor-critic policy with a small ReLU network that both heads share.

    Args:
        observation_space: A Box. A bounded vector is scaled by its bounds.
        action_space: Any Discrete space.
        lr_schedule: SB3's learning rate schedule.
        initial_logit: The initial logit of action 1. Those of the other actions are 0.
        centering_steps: Center the input by its mean and deviation over this many env steps of our `PPO`.
        **kwargs: Those of `ActorCriticPolicy`. `net_arch` defaults to [128, 64]. A dict, or
            `share_features_extractor=False`, selects SB3's separate actor and critic.
    """

    default_kwargs: dict[str, Any] = {"net_arch": [128, 64], "features_extractor_class": ScaledFeatures}  # noqa: RUF012

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        initial_logit: float = 0.0,
        centering_steps: int = 0,
        **kwargs: Any,
    ) -> None:
        kwargs = {"activation_fn": nn.ReLU, "ortho_init": False, **self.default_kwargs, **kwargs}
        if centering_steps:
            if kwargs["features_extractor_class"] is not ScaledFeatures:
                raise ValueError(f"centering_steps does not apply to {kwargs['features_extractor_class'].__name__}")
            kwargs["features_extractor_class"] = CenteredInputFeatures
            kwargs["features_extractor_kwargs"] = {"centering_steps": centering_steps}
        if issubclass(kwargs["features_extractor_class"], TrajectoryFeatures):
            kwargs["normalize_images"] = False
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        self._scales_pixels = self.normalize_images and is_image_space(observation_space)
        with torch.no_grad():
            for head in (self.action_net, self.value_net):
                assert isinstance(head, nn.Linear)
                head.weight.mul_(1 if self.ortho_init else HEAD_WEIGHT_SCALE)
                head.bias.zero_()
            self.action_net.get_parameter("bias")[1] = initial_logit

    def _build_mlp_extractor(self) -> None:
        if isinstance(self.net_arch, dict) or not self.share_features_extractor:
            super()._build_mlp_extractor()
        else:
            self.mlp_extractor = SharedTrunk(self.features_dim, self.net_arch, self.activation_fn)  # type: ignore[assignment]

    def compute_features(self, observations: torch.Tensor) -> torch.Tensor:
        """Return the shared extractor's features, as `extract_features` does, with fewer copies of an image."""
        return self.features_extractor(self._convert_observations(observations))

    @torch.no_grad()
    def measure_inputs(self, observations: torch.Tensor, previous_actions: torch.Tensor, step_count: int) -> bool:
        """Update the input centering from a sample of `step_count` env steps. Return False if it has none left."""
        extractor: Any = self.features_extractor
        if not hasattr(extractor, "centering") or extractor.centering.remaining_steps <= 0:
            return False
        extractor.measure_inputs(self._convert_observations(observations), previous_actions, step_count)
        return True

    def _convert_observations(self, observations: torch.Tensor) -> torch.Tensor:
        if self._scales_pixels:
            return observations.to(torch.float32, copy=True).mul_(1 / 255)
        return observations if isinstance(self.features_extractor, TrajectoryFeatures) else observations.float()

    def compute_heads(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, (batch, actions), and the values, (batch,), without building a distribution."""
        actor_latent, critic_latent = self.mlp_extractor(features)
        return self.action_net(actor_latent), self.value_net(critic_latent).squeeze(1)

    def compute_logits_and_values(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `compute_heads` for a batch of observations in their own dtype."""
        return self.compute_heads(self.compute_features(observations))

    def create_logit_fn(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """Return a faster equivalent of `compute_logits`, which builds no distribution."""
        return lambda batch: self.action_net(self.mlp_extractor.forward_actor(self.compute_features(batch)))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"share_features_extractor": self.share_features_extractor}


class CnnPolicy(DensePolicy):
    """`DensePolicy` on the features of SB3's `NatureCNN`, by default with no further layers."""

    default_kwargs = {"net_arch": [], "features_extractor_class": NatureCNN, "ortho_init": True}  # noqa: RUF012
