"""DQN's hyperparameters and presets."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from annotated_types import Interval

from flappy_agents.config.base import AdviceConfig, AlgorithmSpec
from flappy_agents.fields import NonNegativeFloat, NonNegativeInt, PositiveInt, UnitInterval

MIN_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class DQNConfig(AdviceConfig):
    """DQN. With the extensions at their defaults, stock SB3 does the training."""

    algorithm: ClassVar[str] = "dqn"

    buffer_size: PositiveInt = 50_000
    learning_starts: NonNegativeInt = 100
    """Random steps before the first update."""
    batch_size: PositiveInt = 32
    train_freq: PositiveInt = 4
    """Steps of all envs between updates."""
    target_update_interval: PositiveInt = 10_000
    """Env steps between copies to the target network."""
    exploration_steps: PositiveInt = 100_000
    """Epsilon falls linearly from 1 over this many env steps."""
    exploration_final_eps: UnitInterval = 0.05
    n_steps: PositiveInt = 1
    """The length of n-step returns."""
    double_q: bool = False
    advantage: UnitInterval = 0.0
    """Advantage learning: increase the gap between the actions' values."""
    priority: UnitInterval = 0.0
    """Replay a transition in proportion to its TD error to this power."""
    explore_flap: UnitInterval | None = None
    """Draw epsilon for each env, and flap with this probability when exploring."""
    boldest_eps: Annotated[float, Interval(ge=MIN_EPSILON, le=1)] | None = None
    """With explore_flap, spread the envs' final epsilons up to this."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay."""
    orthogonal_init: bool = False

    def get_inactive_settings(self) -> dict[str, str]:
        return super().get_inactive_settings() | {"eval_sampled": "with DQN, whose evaluation is greedy"}


_FLAPPY_DQN = DQNConfig(
    steps=768_000,
    # The bird and what lies ahead of it, with no background, so that PLE's art matches the native art.
    preprocess="Crop(0, 400, 56, 272), Subsample(2, 6), Binarise(255), Resize(52, 36), Stack(2)",
    pipe_gap=100,
    frame_skip=3,
    n_envs=32,
    learning_rate=1e-3,
    final_learning_rate=3e-5,
    decay_steps=768_000,
    gamma=0.95,
    buffer_size=300_000,
    learning_starts=2_000,
    batch_size=64,
    train_freq=1,
    target_update_interval=3_200,
    exploration_steps=40_000,
    exploration_final_eps=0.002,
    n_steps=4,
    advantage=0.5,
    priority=0.6,
    explore_flap=0.18,
    reward_clip=(-1, 1),
    weight_decay=0.1,
    orthogonal_init=True,
)
_PIXELCOPTER_DQN = replace(
    _FLAPPY_DQN,
    game="Pixelcopter",
    pipe_gap=None,
    preprocess="Crop(2, 46, 12, 48), Grayscale(), Stack(3)",
    steps=1_920_000,
    n_envs=64,
    learning_rate=1.5e-3,
    decay_steps=1_920_000,
    gamma=0.9,
    buffer_size=500_000,
    target_update_interval=1_920,
    exploration_steps=60_000,
    n_steps=2,
    explore_flap=0.3,
    boldest_eps=0.15,
    reward_clip=(-1, 0),  # the distance reward does not depend on the action, so only crashes count
)

# The report's epsilon falls from 1 to 0.1 by 9e-7 a step. What it does not state is SB3's default.
_REPORT = DQNConfig(
    steps=1_000_000,
    pipe_gap=100,
    learning_rate=2.5e-4,
    buffer_size=50_000,
    learning_starts=10_000,
    exploration_steps=1_000_000,
    exploration_final_eps=0.1,
)

PRESETS = {
    "flappy-dqn": _FLAPPY_DQN,
    "pixelcopter-dqn": _PIXELCOPTER_DQN,
    "flappy-dqn-report": _REPORT,
    "pixelcopter-dqn-report": replace(_REPORT, game="Pixelcopter", pipe_gap=None),
}
SPEC = AlgorithmSpec(DQNConfig, "flappy_agents.dqn.adapter:DQNAdapter", PRESETS)
