"""The description of a game."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from flappy_gym import validation

TICKS_PER_SECOND = 30
MAX_SCREEN_SIDE = 4096
MAX_PALETTE_COLORS = 64
NO_ADVICE = -1  # a heuristic's result for an env that it does not advise

# `build_draw_list` receives the theme as an index into this tuple.
THEMES = ("fixed", "varied", "black")

# Engines maintain these in every record. The rules read `course`, and write `score`, `dead` and `won`.
# Snapshots store the field names.
COMMON_FIELDS = (
    ("course", np.int64),
    ("seed", np.uint64),
    ("games", np.uint32),  # the number of courses drawn from the seed
    ("score", np.int32),
    ("steps", np.int32),
    ("dead", np.bool_),
    ("playing", np.bool_),
)
# These, and the names of the envs' properties and methods, are not available to options.
_RESERVED_OPTION_NAMES = {
    *dict(COMMON_FIELDS),
    *("won", "repeat_action_probability"),
    *("game", "pixels", "rewards", "frame_skip", "preprocess", "engine", "theme", "render_mode", "render_scale"),
    *("num_envs", "max_episode_steps", "autoreset_mode", "device", "core", "spec", "metadata", "step", "reset"),
}


def make_record_dtype(fields: Sequence[tuple[Any, ...]]) -> np.dtype:
    """Return the structured dtype of one env's state.

    Args:
        fields: The game's own fields, each `(name, dtype)` or `(name, dtype, shape)`.

    Returns:
        An aligned dtype that also has the fields that engines use, among them `course`, `score`, `dead`
        and `won`.
    """
    # As the last field, `won` fits in the padding of most records.
    won_field = [] if any(name == "won" for name, *_ in fields) else [("won", np.bool_)]
    return np.dtype([*COMMON_FIELDS, *fields, *won_field], align=True)


class _DefaultActions(tuple[str, ...]):
    """The value of `GameSpec.actions` in a spec that does not name them."""


@dataclass(frozen=True)
class GameOption:
    """An integer keyword of one game. The rules read it from the record field of the same name, if there is one.

    Attributes:
        default: The value if the keyword is not given.
        low: The lowest allowed value.
        high: The highest allowed value.
        assignable: Whether the value can change between episodes. `GameSpec.configure` then does not receive it,
            and the keyword also accepts a range, from which each episode's course draws a value.
    """

    default: int
    low: int
    high: int
    assignable: bool = False


@dataclass(frozen=True)
class SpriteSheet:
    """The images that a draw list refers to by index.

    Attributes:
        backgrounds: uint8 RGB images of the screen's shape.
        sprites: uint8 RGBA images. Alpha is 0 or 255.
        first_occluded_row: Sprites always cover the screen from this row down, so no background is drawn there.
    """

    backgrounds: Sequence[np.ndarray]
    sprites: Sequence[np.ndarray]
    first_occluded_row: int = MAX_SCREEN_SIDE


@dataclass(frozen=True)
class Palette:
    """The colors that `Binarise` classifies as player or obstacle. By default, every color except black.

    Attributes:
        foreground: Colors, as 0xRRGGBB, that are always foreground.
        background: Colors that are otherwise always background.
        min_red_minus_blue: Any other color is foreground if its red exceeds its blue by at least this value.
    """

    foreground: tuple[int, ...] = ()
    background: tuple[int, ...] = (0x000000,)
    min_red_minus_blue: int = -255

    def __post_init__(self) -> None:
        for name in ("foreground", "background"):
            colors = tuple(validation.validate_int(f"{name} color", c, 0, 0xFFFFFF) for c in getattr(self, name))
            validation.validate_int(f"the number of {name} colors", len(colors), 0, MAX_PALETTE_COLORS)
            object.__setattr__(self, name, colors)
        validation.validate_int("min_red_minus_blue", self.min_red_minus_blue, -255, 256)


@dataclass(frozen=True, eq=False, kw_only=True)
class GameProperties:
    """The parts of a game that may depend on its options.

    Attributes:
        state_low: The lower bound of each element of the state vector, on terminal ticks too.
        state_high: The upper bound of each element.
        ticks_per_second: The tick rate in real time.
        screen_shape: (height, width), or None for a game without frames.
        load_sprites: Returns the game's images. It is called when the first frame is drawn.
        pipelines: The text form of each pipeline that `preprocess=` accepts by name.
    """

    state_low: Sequence[float]
    state_high: Sequence[float]
    ticks_per_second: int = TICKS_PER_SECOND
    screen_shape: tuple[int, int] | None = None
    load_sprites: Callable[[], SpriteSheet] | None = None
    pipelines: Mapping[str, str] = field(
        default_factory=lambda: {"dqn": "Grayscale(), Stack(4)", "difference": "Binarise(), Difference()"}
    )

    def __post_init__(self) -> None:
        validation.validate_int("ticks_per_second", self.ticks_per_second, 1)
        for side in self.screen_shape or ():
            validation.validate_int("each side of screen_shape", side, 1, MAX_SCREEN_SIDE)


@dataclass(frozen=True, eq=False, kw_only=True)
class GameSpec:
    """A game: its rules, each a function of one env's record `s`, and its options.

    Numba compiles the rules, with bounds checks unless they are already compiled. They must not allocate arrays.

    Attributes:
        name: The prefix of the game's Gymnasium ids.
        record: The dtype of one env's state, from `make_record_dtype`.
        reset: `reset(s)` initializes the game's own fields for the course `s["course"]`.
        tick: `tick(s, action)` advances one tick, and updates `s["score"]`. It terminates the episode by setting
            `s["dead"]`, and for a win `s["won"]`. It returns the number of positive rewards earned, or minus the
            number of negative ones.
        observe: `observe(s, out)` writes the state vector to the float array `out`.
        state_names: The name of each element of the state vector.
        configure: Takes the options that are not assignable as keywords, and returns the `GameProperties`.
        actions: The name of each action. `tick` receives its index.
        repeat_action: Whether `frame_skip` repeats the action on each tick of a step, or sends action 0 after the
            first. Required with `actions`.
        options: The game's own keywords.
        build_draw_list: `build_draw_list(s, theme, out)` calls `append_sprite` for each sprite from back to front,
            and returns the background's index and the sprite count. Without it the game has no frames.
        themes: The values of `theme=` that the game supports, out of `THEMES`.
        palette: The colors of the player and the obstacles, for `Binarise`. By default, every color that no
            background has.
        heuristic_action: `heuristic_action(s)` returns a cheap estimate of a good action, or None. It is the
            `steer` heuristic, and the planner tries it first.
        hash_state: `hash_state(s)` returns the player's position and velocity, quantized to one non-negative
            integer. The planner prunes by it, or by the exact state vector without it.
        validate_records: Takes an array of records from a snapshot, and returns a mask of the valid ones.
    """

    name: str
    record: np.dtype
    reset: Callable[..., None]
    tick: Callable[..., int]
    observe: Callable[..., None]
    state_names: Sequence[str]
    configure: Callable[..., GameProperties]
    actions: Sequence[str] = _DefaultActions(("noop", "flap"))
    repeat_action: bool | None = None
    options: Mapping[str, GameOption] = field(default_factory=dict)
    build_draw_list: Callable[..., tuple[int, int]] | None = None
    themes: Sequence[str] = THEMES[:1]
    palette: Palette | None = None
    heuristic_action: Callable[..., int] | None = None
    hash_state: Callable[..., int] | None = None
    validate_records: Callable[[np.ndarray], np.ndarray] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isascii() and self.name.isidentifier()):
            raise ValueError(f"a game's name must be an ASCII identifier, not {self.name!r}")
        fields = getattr(self.record, "fields", None) or {}
        has_common_fields = all(fields.get(name, [None])[0] == dtype for name, dtype in COMMON_FIELDS)
        if self.record.hasobject or not has_common_fields or "won" not in fields:
            raise ValueError(f"{self.name}: record must be a numeric dtype from make_record_dtype: {self.record}")
        names = [name.upper() for name in self.actions if isinstance(name, str)]
        if not isinstance(self.actions, tuple | list) or not 2 <= len(self.actions) == len(set(names)):
            raise ValueError(f"{self.name}: actions must be two or more distinct names, not {self.actions!r}")
        is_omitted = self.repeat_action is None and isinstance(self.actions, _DefaultActions)
        if not (is_omitted or isinstance(self.repeat_action, bool)):
            raise ValueError(
                f"{self.name}: repeat_action must be True, for frame_skip to repeat the action, or False, for it "
                f"to send {self.actions[0]!r} after the first tick, not {self.repeat_action!r}"
            )
        for theme in self.themes:
            validation.validate_choice("each of themes", theme, THEMES)
        for name, option in self.options.items():
            if name in _RESERVED_OPTION_NAMES or name.endswith("_space") or not name.isidentifier():
                raise ValueError(f"{self.name}: {name!r} cannot be the name of an option")
            validation.validate_int(f"the default of {name}", option.default, option.low, option.high)
            if name in fields or option.assignable:
                limits = np.iinfo(fields[name][0]) if name in fields and fields[name][0].kind in "iu" else None
                if not (limits and limits.min <= option.low <= option.high <= limits.max):
                    raise ValueError(f"{self.name}: option {name} needs an integer field that holds its range")

    @property
    def can_win(self) -> bool:
        """Whether `tick`, or a function that it calls, refers to the field `won`."""
        return _can_win(self)

    @property
    def assignable_options(self) -> list[str]:
        """The names of the options that can change between episodes."""
        return [name for name, option in self.options.items() if option.assignable]

    def require_two_actions(self, feature: str) -> None:
        """Raise a ValueError that names `feature`, unless the game has two actions."""
        if len(self.actions) != 2:
            raise ValueError(f"{feature} needs a game with two actions, and {self.name} has {list(self.actions)}")

    def __deepcopy__(self, memo: object) -> GameSpec:
        return self  # it is immutable, and kernels are cached by its identity

    def validate_option(self, name: str, value: object, parameter: str | None = None) -> int | range:
        """Return the value of the option `name`, or raise a ValueError that names `parameter` or the option."""
        if (option := self.options.get(name)) is None:
            names = ", ".join(self.options) or "none"
            raise ValueError(f"{parameter or name} is not an option of {self.name}, which has {names}")
        if isinstance(value, range) and value and option.assignable:
            for end in (value[0], value[-1]):
                validation.validate_int(parameter or name, end, option.low, option.high)
            return value
        return validation.validate_int(parameter or name, value, option.low, option.high)

    def resolve_options(self, options: Mapping[str, object]) -> dict[str, Any]:
        """Validate `options` and add the defaults of those left out.

        Raises:
            TypeError: If the game has no option of a given name.
            ValueError: If a value is out of range.
        """
        if unknown := sorted(options.keys() - self.options.keys()):
            # TorchRL matches Python's own wording.
            raise TypeError(
                f"{self.name} got an unexpected keyword argument {unknown[0]!r}; its options: {[*self.options]}"
            )
        defaults = {name: option.default for name, option in self.options.items()}
        return {name: self.validate_option(name, value) for name, value in (defaults | dict(options)).items()}

    def get_properties(self, options: Mapping[str, object] | None = None) -> GameProperties:
        """Return the screen shape, state bounds, tick rate and pipelines under `options` and the defaults."""
        resolved = self.resolve_options(options or {})
        fixed_options = {name: value for name, value in resolved.items() if not self.options[name].assignable}
        return _configure(self, **fixed_options)


@functools.lru_cache(maxsize=64)
def _configure(game: GameSpec, /, **options: int) -> GameProperties:
    properties = game.configure(**options)
    if not len(properties.state_low) == len(properties.state_high) == len(game.state_names):
        raise ValueError(f"{game.name}: state_low and state_high need a value for each of {list(game.state_names)}")
    if game.build_draw_list and not (properties.screen_shape and properties.load_sprites):
        raise ValueError(f"{game.name} has build_draw_list, so configure must set screen_shape and load_sprites")
    return properties


@functools.lru_cache(maxsize=64)
def _can_win(game: GameSpec) -> bool:
    pending: list[Any] = [game.tick]
    names: set[str] = set()
    visited = set()
    while pending and "won" not in names:
        value = pending.pop()
        if isinstance(value, str):
            names.add(value)
        elif isinstance(value, tuple):
            pending += value
        elif isinstance(value, CodeType):
            pending += [*value.co_consts, *value.co_names]
        elif isinstance(function := getattr(value, "py_func", value), FunctionType) and function not in visited:
            visited.add(function)
            code = function.__code__
            values = [function.__globals__.get(name) for name in code.co_names]
            values += [cell.cell_contents for cell in function.__closure__ or ()]
            modules = [module for module in values if isinstance(module, ModuleType)]
            pending += [code, *(value for value in values if not isinstance(value, ModuleType))]
            pending += [vars(module).get(name) for module in modules for name in code.co_names]
    return "won" in names
