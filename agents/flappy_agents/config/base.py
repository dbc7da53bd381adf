"""The settings of a training run. Each field is also a flag of `flappy-gym train`."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Interval

from flappy_agents.config.courses import format_courses, parse_courses, parse_range
from flappy_agents.errors import RunError
from flappy_agents.fields import PositiveFloat, PositiveInt, UnitInterval, validate_fields
from flappy_gym import GAMES, games

FORMAT_VERSION = 3
MAX_EVALUATION_EPISODES = 1_000_000
GAME_OPTIONS = ("pipe_gap", "width", "height", "fps")
REWARDS = ("positive", "negative", "win", "loss", "tick")

# The preset for any game. The others have values for these settings that suit only the built-in games.
GENERAL_PRESET = "ppo"
GAME_SPECIFIC = ("frame_skip", "max_episode_steps", "reward_clip", "initial_logit", "explore_flap", "boldest_eps")

# These set how long and where a run trains, not what it computes, so a resumed run may change them.
RESUMABLE = (
    *("preset", "steps", "games", "device", "threads", "checkpoint_seconds", "keep_every"),
    *("eval_games", "eval_ticks", "eval_sampled", "eval_every", "validation_games", "validation_ticks"),
)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that all algorithms share. A subclass sets `algorithm` and adds its hyperparameters."""

    algorithm: ClassVar[str]

    preset: str | None = None
    """The preset that these settings started from."""
    seed: Annotated[int, Interval(ge=0, lt=2**32)] = 0
    """Fixes the courses, the initial weights and every random choice."""
    steps: PositiveInt | None = None
    """Stop at the first update after this many env steps, or after `games` if that comes first."""
    games: PositiveInt | None = None
    """Stop at the first update after this many episodes."""
    start_from: str | None = None
    """Fine-tune: start from the weights of this run directory, checkpoint file or bundled agent."""
    game: str = "FlappyBird"
    """FlappyBird, Pixelcopter, or a plugin's game."""
    observation: Literal["pixels", "state"] = "pixels"
    preprocess: str = "dqn"
    """For pixels: dqn, difference, or steps such as "Subsample(4), Grayscale(), Stack(4)"."""
    pipe_gap: int | str | None = None
    """FlappyBird's opening, in pixels. Each episode draws its own from a range such as 90-150."""
    initial_pipe_gap: int | None = None
    """A curriculum: the gap changes linearly from this to pipe_gap over pipe_gap_steps."""
    pipe_gap_steps: PositiveInt = 1_000_000
    width: int | None = None
    """Pixelcopter's screen width."""
    height: int | None = None
    """Pixelcopter's screen height."""
    fps: int | None = None
    """Pixelcopter's ticks a second."""
    game_options: dict[str, int | str] = field(default_factory=dict, hash=False)
    """The options of a plugin's game."""
    course: int | str | None = None
    """Train on one course, or on a set such as 0-199 or 3,5,10-12."""
    frame_skip: int = 1
    """Ticks in a step."""
    repeat_action_probability: UnitInterval = 0.0
    """Sticky actions: a step repeats the previous action with this probability."""
    theme: str = "fixed"
    """FlappyBird's colors: fixed, varied or black."""
    positive_reward: float = 1.0
    negative_reward: float = -1.0
    win_reward: float = 5.0
    loss_reward: float = -5.0
    tick_reward: float = 0.0
    max_episode_steps: PositiveInt = 10_000
    """Training episodes are truncated here."""
    n_envs: PositiveInt = 1
    """Episodes played at once."""
    learning_rate: PositiveFloat = 1e-4
    final_learning_rate: PositiveFloat | None = None
    """The learning rate changes to this over decay_steps."""
    decay_steps: PositiveInt = 1_000_000
    decay_power: PositiveFloat = 1.0
    """The remaining fraction of decay_steps is raised to this power. 1 is linear, and more ends at lower rates."""
    gamma: UnitInterval = 0.99
    """The discount for each step."""
    device: str = "auto"
    """auto (CUDA when present), cpu or cuda. REINFORCE runs on the CPU."""
    threads: Annotated[int, Interval(ge=1, le=1024)] = 1
    """Torch threads. The number changes rounding, and so the run."""
    checkpoint_seconds: PositiveFloat = 60.0
    eval_games: Annotated[int, Interval(ge=0, le=MAX_EVALUATION_EPISODES)] = 100
    """Unseen courses in the final evaluation. 0 skips it."""
    eval_ticks: Annotated[int, Interval(ge=1, lt=2**31)] = 20_000
    """The final evaluation truncates episodes here."""
    eval_sampled: bool = False
    """Sample the final evaluation's actions. By default they are greedy."""
    eval_every: PositiveInt | None = None
    """Evaluate greedily at the first update after each multiple of this many env steps. It selects `best`."""
    validation_games: Annotated[int, Interval(ge=1, le=MAX_EVALUATION_EPISODES)] = 32
    """Courses in each evaluation of eval_every. They differ from those of training and of the final evaluation."""
    validation_ticks: Annotated[int, Interval(ge=1, lt=2**31)] | None = None
    """The evaluations of eval_every truncate episodes here: by default at 1,000, or with wins at eval_ticks."""
    keep_every: PositiveInt | None = None
    """Keep the weights as the checkpoint step-N, at the first update after each multiple of this many env steps."""

    @property
    def env_id(self) -> str:
        """The Gymnasium id of the env."""
        return f"{self.game}{self.observation.title()}-v0"

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The kwargs of `gym.make`, other than the step limit."""
        kwargs: dict[str, Any] = {
            "course": parse_courses(self.course) if isinstance(self.course, str) else self.course,
            "rewards": {name: getattr(self, f"{name}_reward") for name in REWARDS},
            "frame_skip": self.frame_skip,
            "theme": self.theme,
        }
        if self.observation == "pixels":
            kwargs["preprocess"] = self.preprocess
        if self.repeat_action_probability:
            kwargs["repeat_action_probability"] = self.repeat_action_probability
        return kwargs | {name: parse_range(value) for name, value in self._get_game_options().items()}

    def replace(self, **settings: Any) -> Self:
        """Return a validated copy with other settings.

        A change of game drops the previous game's options. A change of game or screen size also replaces the
        crop and resolution of `preprocess`, unless that is given too. For a plugin's game, a built-in game's preset
        also loses its frame skip, episode limit, reward clipping and flap bias.

        Raises:
            ValueError: A setting is unknown, invalid, or would have no effect.
        """
        settings = self._normalize_settings(settings)
        changed = {name for name, value in settings.items() if value != getattr(self, name)}
        if "game" in changed:
            settings = self._get_defaults_for_game(settings["game"]) | settings
        config = dataclasses.replace(self, **settings)
        inactive = config.get_inactive_settings().keys() - changed - {"preprocess"}
        config = dataclasses.replace(config, **{name: getattr(type(self), name) for name in inactive})
        if changed & {"game", *GAME_OPTIONS, "game_options", "initial_pipe_gap"}:
            config._validate_game_options()
        has_other_screen = config.get_differences(self).keys() & {"game", "width", "height"}
        if has_other_screen and "preprocess" not in settings and config.observation == "pixels":
            config = dataclasses.replace(config, preprocess=_adapt_pipeline(config))
        config.require_effects(self)
        return config

    def validate(self) -> Self:
        """Return a copy whose settings have their annotated types, or raise `ValueError` if one is invalid."""
        config = dataclasses.replace(self, **self._normalize_settings(dataclasses.asdict(self)))
        config._validate_game_options()
        return config

    def require_effects(self, base: Config) -> None:
        """Raise `RunError` if a setting has no effect, unless it is a default or is inherited from `base`."""
        for name, reason in self.get_inactive_settings().items():
            if (value := getattr(self, name)) not in (getattr(base, name), getattr(type(self), name)):
                raise RunError(f"{name}={value!r} has no effect {reason}")
        if self.steps is None and self.games is None:
            raise RunError("steps or games must be set, or training would never end")

    def get_inactive_settings(self) -> dict[str, str]:
        """Return the settings that other settings disable, each with the reason."""
        inactive = {}
        if self.observation == "state":
            inactive["preprocess"] = "with observation='state'"
        if self.final_learning_rate is None:
            inactive["decay_steps"] = inactive["decay_power"] = "without final_learning_rate"
        if self.initial_pipe_gap is None:
            inactive["pipe_gap_steps"] = "without initial_pipe_gap"
        if self.eval_every is None:
            inactive |= dict.fromkeys(("validation_games", "validation_ticks"), "without eval_every")
        if self.game in GAMES:
            inactive |= dict.fromkeys(("negative_reward", "win_reward"), f"in {self.game}, which never pays it")
        elif self.game in games.get_game_names() and not games.get_game(self.game).can_win:
            inactive["win_reward"] = f"in {self.game}, which has no wins"
        return inactive

    def get_active_settings(self) -> dict[str, Any]:
        """Return the algorithm and the settings that apply, with the game's default for each unset option."""
        options, omitted = self._get_game_options(), set(self.get_inactive_settings())
        if self.game in games.get_game_names():
            spec = games.get_game(self.game)
            options = {name: option.default for name, option in spec.options.items()} | options
            omitted |= {"theme"} if len(spec.themes) < 2 else set()
        omitted |= set(GAME_OPTIONS) - options.keys()
        settings = {"algorithm": self.algorithm, **dataclasses.asdict(self)}
        settings |= {name: options.pop(name, None) for name in GAME_OPTIONS} | {"game_options": options}
        return {name: value for name, value in settings.items() if name not in omitted}

    def get_differences(self, other: Config) -> dict[str, tuple[Any, Any]]:
        """Return this config's and `other`'s value of each active setting that differs."""
        own, others = self.get_active_settings(), other.get_active_settings()
        pairs = {name: (own.get(name), others.get(name)) for name in own | others}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def compute_progress(self, steps: int, episodes: int) -> float:
        """Return the fraction of the run that is complete, from 0 to 1."""
        return min(max(steps / (self.steps or math.inf), episodes / (self.games or math.inf)), 1)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of config.json. An inactive setting has its default, so that a copy is valid."""
        inactive = self.get_inactive_settings().keys() - {"preprocess"}
        settings = dataclasses.asdict(self) | {name: getattr(type(self), name) for name in inactive}
        return {"format_version": FORMAT_VERSION, "algorithm": self.algorithm, **settings}

    def _normalize_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.get("course") is not None:
            settings = settings | {"course": format_courses(settings["course"])}
        if isinstance(gap := settings.get("pipe_gap"), range) and gap and gap.step == 1:
            settings = settings | {"pipe_gap": f"{gap[0]}-{gap[-1]}"}
        settings = validate_fields(type(self), settings)
        if "game" in settings:
            settings["game"] = parse_game_name(settings["game"])
        return settings

    def _get_defaults_for_game(self, game: str) -> dict[str, Any]:
        """Return the settings that must not carry over to another game."""
        defaults: dict[str, Any] = dict.fromkeys([*GAME_OPTIONS, "initial_pipe_gap"]) | {"game_options": {}}
        if game not in GAMES and self.game in GAMES and self.preset not in (None, GENERAL_PRESET):
            defaults |= {name: getattr(type(self), name) for name in GAME_SPECIFIC if hasattr(self, name)}
        if games.get_game(game).build_draw_list is None:
            defaults["observation"] = "state"
        return defaults

    def _get_game_options(self) -> dict[str, Any]:
        return self.game_options | {name: value for name in GAME_OPTIONS if (value := vars(self)[name]) is not None}

    def _validate_game_options(self) -> None:
        for name in self.game_options.keys() & GAME_OPTIONS:
            raise RunError(f"game_options must not contain {name!r}: use the setting {name}")
        spec = games.get_game(self.game)
        for name, value in self._get_game_options().items():
            spec.validate_option(name, parse_range(value))
        if self.initial_pipe_gap is not None:
            spec.validate_option("pipe_gap", self.initial_pipe_gap, "initial_pipe_gap")
            if isinstance(self.pipe_gap, str):
                raise RunError(f"initial_pipe_gap needs one final pipe_gap, not the range {self.pipe_gap}")


@dataclass(frozen=True, kw_only=True)
class AdviceConfig(Config):
    """Adds reward clipping and advice, which change what is learned and leave the recorded returns as they are."""

    reward_clip: tuple[float, float] | None = None
    """Learn from rewards clipped to this range."""
    heuristic: str | None = None
    """Apply this heuristic's advice in training: gap, projection, steer, planner, or a plugin's."""
    advice_mode: Literal["mixing", "shaping"] = "mixing"
    """Mix the advice into the action, or add it to the reward."""
    influence: UnitInterval = 0.4
    """The advice's initial weight."""
    decay: UnitInterval = 1.0
    """The influence is multiplied by this after each episode."""
    rule: Literal["scale", "blend"] = "blend"
    """How advice is mixed into the flap probability."""

    def get_inactive_settings(self) -> dict[str, str]:
        inactive = super().get_inactive_settings()
        if self.heuristic is None:
            inactive |= dict.fromkeys(("advice_mode", "influence", "decay", "rule"), "without a heuristic")
        elif self.advice_mode == "shaping":
            inactive["rule"] = "with advice_mode='shaping'"
        return inactive

    def require_effects(self, base: Config) -> None:
        super().require_effects(base)
        if self.reward_clip is None:
            return
        low, high = self.reward_clip
        for name in (f"{kind}_reward" for kind in REWARDS):
            value, default = getattr(self, name), getattr(Config, name)
            is_inherited = (value, self.reward_clip) == (getattr(base, name), getattr(base, "reward_clip", None))
            is_canceled = not low <= value <= high or value == min(max(default, low), high)
            if is_canceled and value != default and not is_inherited:
                raise RunError(f"{name}={value!r} is canceled by reward_clip={low, high}: set reward_clip to None")


@dataclass(frozen=True)
class AlgorithmSpec:
    """What run directories, sweeps, evaluation and reports need from an SB3 algorithm.

    Attributes:
        config_class: A frozen dataclass derived from `Config`. Its `algorithm` is the registered name.
        adapter_class: A subclass of `AlgorithmAdapter`, or "module:Class" to import it on first use.
        presets: Named configs for `flappy-gym train PRESET`.
    """

    config_class: type[Config]
    adapter_class: Callable[[Any], Any] | str
    presets: Mapping[str, Config] = field(default_factory=dict)


def apply_overrides[C: Config](base: C, overrides: Mapping[str, Any]) -> C:
    """Apply flags or a config file to `base`. A length in one unit replaces its length in the other."""
    has_length = any(overrides.get(unit) is not None for unit in ("steps", "games"))
    return base.replace(**({"steps": None, "games": None} if has_length else {}) | dict(overrides))


def parse_game_name(name: str) -> str:
    """Return the registered game that `name` spells in any case."""
    names = games.get_game_names()
    if matches := [game for game in names if game.lower() == name.lower()]:
        return name if name in matches else matches[0]
    raise RunError(f"game must be one of {', '.join(names)}, not {name!r}", "load a plugin's game with --plugin")


def interpolate(initial: float, final: float | None, fraction: float, power: float = 1) -> float:
    """Return a polynomial schedule's value at `fraction`. It is constant past 1, or if `final` is None."""
    final = initial if final is None else final
    return final + (initial - final) * max(1 - fraction, 0) ** power


def _adapt_pipeline(config: Config) -> str:
    """Replace a pipeline's crop and resolution with the game's defaults, and keep its temporal steps."""
    from flappy_gym import preprocess  # imports Numba, which --help does not need

    pipeline, spec = config.preprocess, games.get_game(config.game)
    options = {name: value for name, value in config.env_kwargs.items() if name in spec.options}
    if "(" not in pipeline:  # a named pipeline is defined by the game
        return pipeline
    steps = preprocess.parse_pipeline(pipeline, spec, options)
    if not any(isinstance(step, preprocess.Crop | preprocess.Subsample | preprocess.Resize) for step in steps):
        return pipeline
    temporal = [step for step in steps if isinstance(step, preprocess.TemporalStep)]
    name = "difference" if any(isinstance(step, preprocess.Difference) for step in temporal) else "dqn"
    return ", ".join(map(repr, [*preprocess.parse_pipeline(name, spec, options)[:-1], *temporal]))
