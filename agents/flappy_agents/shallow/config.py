"""REINFORCE's hyperparameters and presets."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Interval, MinLen

from flappy_agents.config.base import AdviceConfig, AlgorithmSpec
from flappy_agents.fields import NonNegativeFloat, PositiveInt


@dataclass(frozen=True, kw_only=True)
class ReinforceConfig(AdviceConfig):
    """REINFORCE on the shallow network. The defaults give the textbook gradient."""

    algorithm: ClassVar[str] = "reinforce"

    hidden: Annotated[tuple[PositiveInt, ...], MinLen(1)] = (200,)
    """The size of each hidden layer."""
    activation: Literal["relu", "leaky"] = "relu"
    init: Literal["xavier", "he"] = "xavier"
    games_per_update: Annotated[int, Interval(ge=1, le=1_000_000)] = 200
    """Gradients are summed over this many episodes."""
    optimizer: Literal["rmsprop", "sgd", "adam"] = "rmsprop"
    l2: NonNegativeFloat = 0.0
    log_barrier: NonNegativeFloat = 0.0
    """The weight of a bonus that keeps both actions likely."""
    gradient_weight: Literal["log-likelihood", "a-minus-p", "a-minus-p-unclipped", "one-minus-p"] = "log-likelihood"
    """Each step's weight. Hee's a-minus-p-unclipped and the thesis's one-minus-p are biased, and collapse."""
    returns: Literal["full", "restarted"] = "full"
    """The thesis restarts the discounted sum at every reward."""
    baseline: Literal["batch", "per-game"] = "batch"
    """The thesis standardizes returns within each episode."""
    rule: Literal["scale", "blend"] = "scale"
    """How advice is mixed into the flap probability."""


_FLAPPY_SHALLOW = ReinforceConfig(
    steps=5_000_000,
    preprocess="difference",
    pipe_gap=150,
    frame_skip=4,
    reward_clip=(-5, 0),  # surviving is the whole task, and a reward for each pipe only adds noise to the returns
    max_episode_steps=200,  # at this frame skip, it takes 15 pipes to meet every timing that pipes have
    n_envs=32,
    learning_rate=6e-4,
    final_learning_rate=2e-5,
    decay_steps=5_000_000,
    gamma=0.85,
    activation="leaky",
    games_per_update=32,
    optimizer="adam",
    log_barrier=0.02,
)

_THESIS = ReinforceConfig(
    games=200_000,
    preprocess="difference",
    pipe_gap=150,
    n_envs=200,
    gradient_weight="one-minus-p",
    returns="restarted",
    baseline="per-game",
    eval_sampled=True,
)
_DIFFERENCE = "Crop(bottom=400), Subsample(4), Binarise(), Difference({})"
_THESIS_AGENTS: list[dict[str, Any]] = [
    {"pipe_gap": 100, "heuristic": "gap"},
    {"pipe_gap": 100, "heuristic": "projection"},
    *({"preprocess": _DIFFERENCE.format(weight)} for weight in (0.99, 0.5, 0.25)),
    {"activation": "leaky"},
    {"init": "he"},
    {"l2": 0.1},
    {"l2": 0.1, "activation": "leaky"},
    {"l2": 0.1, "init": "he"},
    {"l2": 0.1, "activation": "leaky", "init": "he"},
]

PRESETS = {
    "flappy-shallow": _FLAPPY_SHALLOW,
    **{f"thesis-A{index}": replace(_THESIS, **settings) for index, settings in enumerate(_THESIS_AGENTS)},
}
SPEC = AlgorithmSpec(ReinforceConfig, "flappy_agents.shallow.adapter:ReinforceAdapter", PRESETS)
