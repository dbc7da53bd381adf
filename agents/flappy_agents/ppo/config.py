"""PPO's hyperparameters and presets."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Interval, MaxLen

from flappy_agents.config.base import AdviceConfig, AlgorithmSpec, parse_game_name
from flappy_agents.fields import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, UnitInterval

LayerSize = Annotated[int, Interval(ge=1, le=8192)]
MUON_FIELDS = ("matrix_lr_scale", "weight_decay")


@dataclass(frozen=True, kw_only=True)
class PPOConfig(AdviceConfig):
    """PPO. A setting that SB3's PPO also has keeps its name and its default."""

    algorithm: ClassVar[str] = "ppo"

    network: Literal["dense", "tracking", "centered", "cnn"] = "dense"
    """Dense layers on the observation, on gray frames centered on a player that is found by its response to the
    actions (tracking) or as the brightest object (centered), or on a CNN's features."""
    centering_steps: NonNegativeInt = 0
    """Center the input by its mean and deviation over this many env steps. 0 leaves it as it is."""
    net_arch: Annotated[tuple[LayerSize, ...], MaxLen(16)] = (128, 64)
    """The sizes of the dense layers."""
    initial_logit: Annotated[float, Interval(ge=-10, le=10)] = 0.0
    """The untrained policy's logit of action 1, the flap. Those of the other actions are 0."""
    n_steps: PositiveInt = 2048
    """Steps of each env in a rollout."""
    batch_size: Annotated[int, Interval(ge=2, lt=2**63)] = 64
    n_epochs: Annotated[int, Interval(ge=1, le=1000)] = 10
    gae_lambda: UnitInterval = 0.95
    clip_range: PositiveFloat = 0.2
    ent_coef: NonNegativeFloat = 0.0
    final_ent_coef: NonNegativeFloat | None = None
    """ent_coef changes to this over decay_steps."""
    vf_coef: NonNegativeFloat = 0.5
    max_grad_norm: PositiveFloat = 0.5
    optimizer: Literal["adam", "muon"] = "adam"
    """muon uses Muon for the hidden weight matrices, and Adam for the rest."""
    matrix_lr_scale: PositiveFloat = 10.0
    """Muon's learning rate as a multiple of learning_rate."""
    weight_decay: NonNegativeFloat = 0.0
    """Each Muon step shrinks the matrices by this multiple of Muon's learning rate."""
    sample_fraction: Annotated[float, Interval(gt=0, le=1)] = 1.0
    """Learn from this fraction of each rollout, drawn by absolute advantage."""
    overlap: bool = False
    """Update on a second thread during the next rollout. The run does not depend on the number of cores."""
    restart_fraction: Annotated[float, Interval(ge=0, lt=1)] = 0.0
    """This fraction of the envs restarts shortly before recent crashes. Their episodes are not logged."""

    def replace(self, **settings: Any) -> Self:
        """As `Config.replace`. The network and its input follow each other, unless both are given."""
        game = settings.get("game", self.game)
        is_same_game = game == self.game or (isinstance(game, str) and parse_game_name(game) == self.game)
        is_same_pipeline = settings.get("preprocess", self.preprocess) == self.preprocess
        loses_input = {"centered": not is_same_game, "tracking": not is_same_pipeline}
        if self.network in loses_input and (loses_input[self.network] or settings.get("observation") == "state"):
            settings = {"network": "dense"} | settings
        if settings.get("network") == "cnn" and self.preprocess == "ppo":
            settings = {"preprocess": "dqn"} | settings
        return super().replace(**settings)

    def get_inactive_settings(self) -> dict[str, str]:
        inactive = dict.fromkeys(MUON_FIELDS, "with optimizer='adam'") if self.optimizer == "adam" else {}
        if self.network in ("centered", "cnn"):
            inactive["centering_steps"] = f"with network={self.network!r}"
        if self.final_learning_rate is None:
            inactive["final_ent_coef"] = "without final_learning_rate"
        if self.n_envs == 1:
            inactive["restart_fraction"] = "with n_envs=1"
        return super().get_inactive_settings() | inactive


_FLAPPY_STEPS, _PIXELCOPTER_STEPS, _GENERAL_STEPS = 4_000_000, 3_000_000, 11_000_000

_COMMON = PPOConfig(
    frame_skip=2,
    reward_clip=(-1, 0),  # surviving is the whole task, so other rewards only add variance
    max_episode_steps=1_000,
    n_envs=1024,
    learning_rate=4.5e-3,
    final_learning_rate=1e-5,
    gamma=0.95,
    net_arch=(96, 64),
    n_steps=32,
    batch_size=2048,
    n_epochs=1,
    gae_lambda=0.92,
    ent_coef=0.02,
    final_ent_coef=0.005,  # a nearly greedy policy visits the states in which the greedy one crashes
    vf_coef=4.0,
    optimizer="muon",
    matrix_lr_scale=5.0,
    sample_fraction=0.625,
    overlap=True,
    restart_fraction=0.25,
)

_FLAPPY_PPO = replace(
    _COMMON,
    steps=_FLAPPY_STEPS,
    # Area averaging keeps each edge's position in the gray level. Without a background, both engines' art matches.
    preprocess="Crop(0, 320, 56, 216), Subsample(1, 8), Binarise(255), Resize(16, 5), Stack(2)",
    decay_steps=_FLAPPY_STEPS,
    decay_power=2.0,
    centering_steps=1_000_000,
    initial_logit=-1.5,  # a uniform random policy hits the ceiling
)

_PIXELCOPTER_PPO = replace(
    _COMMON,
    game="Pixelcopter",
    steps=_PIXELCOPTER_STEPS,
    # The copter fills the first column. A long stack determines its position to a fraction of a pixel.
    preprocess="Crop(4, 44, 15, 47), Grayscale(), Resize(40, 16), Stack(12)",
    frame_skip=3,
    n_envs=512,
    learning_rate=3e-3,
    decay_steps=_PIXELCOPTER_STEPS,
    decay_power=2.0,
    network="centered",
    net_arch=(192, 128, 128),
    initial_logit=-1.5,
    gae_lambda=0.85,
)

_GENERAL_PPO = replace(
    _COMMON,
    steps=_GENERAL_STEPS,
    preprocess="ppo",
    reward_clip=(-1, 0.05),  # gains still count, and add little variance where surviving is the whole task
    decay_steps=_GENERAL_STEPS,
    decay_power=3.0,
    network="tracking",
    centering_steps=1_000_000,
    weight_decay=0.1,
)

PRESETS = {"flappy-ppo": _FLAPPY_PPO, "pixelcopter-ppo": _PIXELCOPTER_PPO, "ppo": _GENERAL_PPO}
SPEC = AlgorithmSpec(PPOConfig, "flappy_agents.ppo.adapter:PPOAdapter", PRESETS)
