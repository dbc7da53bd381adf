"""REINFORCE's hyperparameters."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import MinLen

from flappy_agents.config.base import AdviceConfig
from flappy_agents.fields import NonNegativeFloat, PositiveInt


@dataclass(frozen=True, kw_only=True)
class ReinforceConfig(AdviceConfig):
    """REINFORCE on the shallow network. The defaults give the textbook gradient."""

    algorithm: ClassVar[str] = "reinforce"

    hidden: Annotated[tuple[PositiveInt, ...], MinLen(1)] = (200,)
    """The size of each hidden layer."""
    activation: Literal["relu", "leaky"] = "relu"
    init: Literal["xavier", "he"] = "xavier"
    games_per_update: PositiveInt = 200
    """Gradients are summed over this many episodes."""
    optimizer: Literal["rmsprop", "sgd", "adam"] = "rmsprop"
    l2: NonNegativeFloat = 0.0
    log_barrier: NonNegativeFloat = 0.0
    """The weight of a bonus that keeps both actions likely."""
    gradient_weight: Literal["log-likelihood", "one-minus-p"] = "log-likelihood"
    """The thesis weights each step by 1 - p, whichever action it took."""
    returns: Literal["full", "restarted"] = "full"
    """The thesis restarts the discounted sum at every reward."""
    baseline: Literal["batch", "per-game"] = "batch"
    """The thesis standardizes returns within each episode."""
    rule: Literal["scale", "blend"] = "scale"
    """How advice is mixed into the flap probability."""
