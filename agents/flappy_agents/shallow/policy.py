"""The shallow network as an SB3 policy."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor, NatureCNN, create_mlp
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from flappy_agents.features import ScaledFeatures
from flappy_agents.fields import validate_fields
from flappy_agents.shallow.config import ReinforceConfig
from flappy_agents.shallow.sparse import SparseDeltaLinear
from flappy_gym import resources

ACTIVATIONS = {"relu": nn.ReLU, "leaky": nn.LeakyReLU}  # LeakyReLU's slope is 0.01
INIT_GAINS = {"xavier": 1.0, "he": 2.0}
CRITIC_SIZE = 64
BYTES_PER_WEIGHT = 48  # with its gradients, optimizer state and checkpoints
MIN_SPARSE_OBSERVATIONS = 64  # building the sparse layer costs about as much as this many dense products

# Arguments of `ActorCriticPolicy` that do not apply: the value that SB3 saves for each, and its replacement.
REPLACED_ARGUMENTS = {
    "net_arch": ({"pi": [64, 64], "vf": [64, 64]}, "hidden"),
    "activation_fn": (nn.Tanh, "activation"),
    "ortho_init": (False, "init"),
}


class Dense(nn.Module):
    """A layer with no bias. Its weight is (inputs, outputs), so that each pixel's weights lie together."""

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * math.sqrt(gain / inputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.weight


class ShallowMlpExtractor(nn.Module):
    """SB3's MLP extractor. The actor returns the logit of a flap."""

    latent_dim_pi = 1
    forward = MlpExtractor.forward

    def __init__(self, inputs: int, hidden: Sequence[int], activation: str, init: str, critic: bool) -> None:
        super().__init__()
        shapes = list(itertools.pairwise([inputs, *hidden, 1]))
        resources.require_memory(f"hidden={list(hidden)}", BYTES_PER_WEIGHT * sum(map(math.prod, shapes)))
        layers: list[nn.Module] = []
        for sizes in shapes:
            layers += [Dense(*sizes, INIT_GAINS[init]), ACTIVATIONS[activation]()]
        self.actor = nn.Sequential(*layers[:-1])
        self.critic = nn.Sequential(*create_mlp(inputs, 0, [CRITIC_SIZE])) if critic else None
        self.latent_dim_vf = CRITIC_SIZE if critic else 1

    def forward_actor(self, features: torch.Tensor) -> torch.Tensor:
        return self.actor(features)

    def forward_critic(self, features: torch.Tensor) -> torch.Tensor:
        return features.new_zeros(len(features), 1) if self.critic is None else self.critic(features)


class ShallowPolicy(ActorCriticPolicy):
    """The thesis's network: dense layers with no biases, and a sigmoid that returns the probability of a flap.

    Pass it to `REINFORCE`, or to SB3's `A2C` or `PPO`, for which it adds a separate small value network.

    Args:
        observation_space: The env's observation space.
        action_space: `Discrete(2)`.
        lr_schedule: The learning rate's schedule.
        hidden: The size of the hidden layer, or of each of several.
        activation: "relu" or "leaky".
        init: "xavier" or "he": normal weights of variance 1 or 2 over the layer's inputs.
        critic: Whether to build the value network.
        **kwargs: The other arguments of `ActorCriticPolicy`, such as `features_extractor_class`.
    """

    default_extractor_class: ClassVar[type[nn.Module]] = ScaledFeatures

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        hidden: int | Sequence[int] = 200,
        activation: str = "relu",
        init: str = "xavier",
        critic: bool = True,
        **kwargs: Any,
    ) -> None:
        if action_space != spaces.Discrete(2):
            hint = "give HeuristicMixing actions='discrete', or give REINFORCE the heuristic"
            raise ValueError(f"ShallowPolicy needs Discrete(2) actions, not {action_space}: {hint}")
        for name, (sb3_default, replacement) in REPLACED_ARGUMENTS.items():
            if (kwargs.get(name) or sb3_default) != sb3_default:
                raise ValueError(f"ShallowPolicy takes {replacement}, not {name}")
        network = {"hidden": np.atleast_1d(hidden).tolist(), "activation": activation, "init": init}
        self.network_kwargs: dict[str, Any] = validate_fields(ReinforceConfig, network) | {"critic": critic}
        kwargs = {"features_extractor_class": self.default_extractor_class, "ortho_init": False, **kwargs}
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = ShallowMlpExtractor(self.features_dim, **self.network_kwargs)  # type: ignore[assignment]

    def _build(self, lr_schedule: Schedule) -> None:
        self._build_mlp_extractor()
        # A softmax of (0, z) is the sigmoid of z.
        self.action_net = nn.ConstantPad1d((1, 0), 0.0)
        self.value_net = nn.Linear(CRITIC_SIZE, 1) if self.network_kwargs["critic"] else nn.Identity()  # type: ignore[assignment]
        options: dict[str, Any] = {"lr": lr_schedule(1)} | self.optimizer_kwargs
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self.network_kwargs

    @property
    def actor(self) -> nn.Sequential:
        """Features to the logit of a flap: `Dense` layers with activations between them."""
        return self.mlp_extractor.get_submodule("actor")  # type: ignore[return-value]

    def compute_features(self, observations: Any) -> torch.Tensor:
        """Return a batch of observations as the actor's first layer receives it."""
        tensor = torch.as_tensor(observations, device=self.device)
        return BaseModel.extract_features(self, tensor, self.pi_features_extractor)

    @property
    def supports_sparse_layer(self) -> bool:
        """Whether `SparseDeltaLinear` can replace `actor[0]`. The features must be flattened on the CPU."""
        is_flat = type(self.pi_features_extractor) in (ScaledFeatures, FlattenExtractor)
        is_array = isinstance(self.observation_space, spaces.Box) and bool(self.observation_space.shape)
        return type(self) is ShallowPolicy and is_flat and is_array and self.device.type == "cpu"

    def create_sparse_layer(self) -> SparseDeltaLinear:
        """Return a faster equivalent of `actor[0]` with its current weight."""
        return SparseDeltaLinear(self.actor[0].get_parameter("weight"), self.observation_space.shape[-1])  # type: ignore[index]

    def create_logit_fn(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """Return a faster equivalent of `compute_logits`, which is valid until the weights change."""
        head, get_layer, observation_count = self.actor[1:], functools.cache(self.create_sparse_layer), 0

        def compute(observations: torch.Tensor) -> torch.Tensor:
            nonlocal observation_count
            features = self.compute_features(observations)
            observation_count += len(features)
            if observation_count < MIN_SPARSE_OBSERVATIONS or not self.supports_sparse_layer:
                return self.action_net(self.actor(features))
            batch = get_layer().encode(features.contiguous().numpy(), np.arange(len(features)))
            return self.action_net(head(torch.from_numpy(get_layer().forward(batch))))

        return compute


class ShallowCnnPolicy(ShallowPolicy):
    """`ShallowPolicy` on the features of SB3's `NatureCNN`."""

    default_extractor_class = NatureCNN
