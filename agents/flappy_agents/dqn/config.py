"""DQN's hyperparameters."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Interval

from flappy_agents.config.base import AdviceConfig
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
    """Advantage learning: increase the gap between the two actions' values."""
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
