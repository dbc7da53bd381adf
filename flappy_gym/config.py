"""Validates the arguments of an env's constructor and of its `reset`. Nothing here allocates an engine."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from flappy_gym import validation
from flappy_gym.engines import NO_LIMIT, EngineConfig
from flappy_gym.engines.episode import Courses, encode_course_set
from flappy_gym.engines.native import encode_range
from flappy_gym.games.registry import MAX_EPISODE_STEPS, get_game
from flappy_gym.games.spec import THEMES, GameSpec
from flappy_gym.preprocess import AnyStep, parse_pipeline
from flappy_gym.preprocess.parsing import PipelineLike
from flappy_gym.serialization import decode_keyword

RENDER_MODES = ["human", "rgb_array"]
# PLE's five keys.
DEFAULT_REWARDS = {"positive": 1.0, "negative": -1.0, "tick": 0.0, "loss": -5.0, "win": 5.0}
MAX_FRAME_SKIP = 1000

type Info = dict[str, Any]
type Seed = int | Sequence[int | None] | None


class EnvConfig(NamedTuple):
    """The validated keywords that determine an env's observations and rewards."""

    game: GameSpec
    pixels: bool
    steps: tuple[AnyStep, ...]
    engine: EngineConfig
    ticks_per_second: int
    screen_size: tuple[int, int] | None  # None if the game draws no frames

    @property
    def screen_shape(self) -> tuple[int, int]:
        if self.screen_size is None:
            raise ValueError(f"{self.game.name} has no build_draw_list, so it cannot be rendered")
        return self.screen_size

    def make_raw_space(self) -> Box:
        """Return the space of the observations before preprocessing."""
        if self.pixels:
            return Box(0, 255, (*self.screen_shape, 3), np.uint8)
        properties = self.game.get_properties(self.engine.options)
        return Box(*np.array([properties.state_low, properties.state_high], np.float32))


def parse_env_config(
    game: str | GameSpec,
    pixels: bool,
    max_steps: int | None,
    course: Courses,
    rewards: Mapping[str, float] | None,
    frame_skip: int,
    preprocess: PipelineLike,
    theme: str,
    repeat_action_probability: float,
    options: Mapping[str, object],
) -> EnvConfig:
    """Validate the keywords that `GameEnv` documents."""
    game, course, preprocess = map(decode_keyword, (game, course, preprocess))
    spec = game if isinstance(game, GameSpec) else get_game(game)
    max_steps = MAX_EPISODE_STEPS if max_steps is None else max_steps
    probability = validation.validate_float("repeat_action_probability", repeat_action_probability, 0, 1)
    engine = EngineConfig(
        options=spec.resolve_options({name: decode_keyword(value) for name, value in options.items()}),
        course_set=encode_course_set(course),
        rewards=parse_rewards(rewards),
        frame_skip=validation.validate_int("frame_skip", frame_skip, 1, MAX_FRAME_SKIP),
        max_steps=NO_LIMIT if max_steps == NO_LIMIT else validation.validate_int("max_episode_steps", max_steps, 1),
        theme=THEMES.index(validation.validate_choice("theme", theme, spec.themes)),
        repeat_action_probability=probability,
    )
    if preprocess is not None and not pixels:
        raise ValueError(f"preprocess={preprocess!r} needs pixels: use {spec.name}Pixels-v0")
    steps, properties = parse_pipeline(preprocess, spec, engine.options), spec.get_properties(engine.options)
    screen_size = properties.screen_shape if spec.build_draw_list else None
    return EnvConfig(spec, pixels, steps, engine, properties.ticks_per_second, screen_size)


def parse_rewards(rewards: Mapping[str, float] | None) -> dict[str, float]:
    if not isinstance(rewards, Mapping | None):
        raise ValueError(f"rewards must be a dict such as {DEFAULT_REWARDS}, not {rewards!r}")
    for name in (merged := DEFAULT_REWARDS | dict(rewards or {})):
        validation.validate_choice("each key of rewards", name, DEFAULT_REWARDS)
    return {name: validation.validate_float(f"rewards[{name!r}]", value) for name, value in merged.items()}


def parse_per_env_value(game: GameSpec, name: str, value: Any, num_envs: int) -> np.ndarray:
    """Convert one value, or a list with one for each env, to int64 rows: courses, or an option's encoded ranges."""
    is_list = isinstance(value, list | tuple) or (not isinstance(value, range) and np.ndim(value) == 1)
    if is_list and len(value) != num_envs:
        raise ValueError(f"{name} must be one integer or {num_envs} of them, not {value!r}")
    if is_list and all(item is value[0] for item in value):  # as from `set_attr`, which a curriculum calls often
        value, is_list = value[0], False
    rows = [
        validation.validate_int(name, item, 0, validation.MAX_COURSE)
        if name == "course"
        else encode_range(game.validate_option(name, item))
        for item in (value if is_list else [value])
    ]
    return np.array(rows).repeat(num_envs // len(rows), 0)


def parse_reset_options(game: GameSpec, options: Mapping[str, Any], num_envs: int) -> dict[str, np.ndarray]:
    """Convert the options of `reset`, apart from reset_mask, to a row for each env."""
    parsed = {}
    for name, value in options.items():
        validation.validate_choice("each key of the reset options", name, ["course", *game.assignable_options])
        if isinstance(value, range) and (name == "course" or num_envs > 1):  # it lists a value for each env
            if len(value[: num_envs + 1]) != num_envs:
                raise ValueError(f"{name} must be one integer or {num_envs} of them, not {value!r}")
            value = list(value)
        if value is not None:
            parsed[name] = parse_per_env_value(game, name, value, num_envs)
    return parsed


def parse_seeds(seed: Seed, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the envs in `mask` that `seed` seeds, and their seeds as uint64.

    As in Gymnasium, an integer s gives env i the seed s + i.
    """
    indices = np.flatnonzero(mask)
    if seed is None:
        return indices[:0], np.empty(0, np.uint64)
    if np.ndim(seed) == 0:  # type: ignore[arg-type]
        return indices, indices.astype(np.uint64) + np.uint64(validation.validate_seed(seed) % 2**64)
    seeds: Sequence[int | None] = seed  # type: ignore[assignment]
    if len(seeds) != len(mask):
        raise ValueError(f"seed must be one integer or a list of {len(mask)}, not a list of {len(seeds)}")
    indices = indices[[seeds[index] is not None for index in indices.tolist()]]
    return indices, np.array([validation.validate_seed(seeds[i]) % 2**64 for i in indices.tolist()], np.uint64)
