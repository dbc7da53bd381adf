"""The registry of steps, and the parser of the `preprocess=` keyword."""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any

from flappy_gym.games import GameSpec
from flappy_gym.preprocess.base import AnyStep
from flappy_gym.preprocess.pipeline import bind_palette, validate_step_order

type PipelineLike = str | Sequence[AnyStep] | None

STEP_CLASSES: dict[str, type[AnyStep]] = {}
PPO_MAX_SHAPE = (48, 16)
PPO_MIN_SIDE = 8  # SB3 takes the shortest axis of a stack for its frames


def register_step[StepClass: type[AnyStep]](cls: StepClass) -> StepClass:
    """Make a step's class name valid in the text form of a pipeline. It also works as a class decorator.

    Args:
        cls: A subclass of `Step`.

    Returns:
        `cls`.

    Raises:
        ValueError: If another class is registered under the same name.
    """
    if not (isinstance(cls, type) and issubclass(cls, AnyStep)):
        raise TypeError(f"register_step takes a subclass of flappy_gym.preprocess.Step, not {cls!r}")
    if STEP_CLASSES.setdefault(cls.__name__, cls) is not cls:
        raise ValueError(f"a step named {cls.__name__!r} is already registered")
    return cls


def get_step_names() -> tuple[str, ...]:
    """Return the names of the registered steps."""
    return tuple(STEP_CLASSES)


def parse_pipeline(
    preprocess: PipelineLike, game: GameSpec, options: Mapping[str, object] | None = None
) -> tuple[AnyStep, ...]:
    """Convert the `preprocess=` keyword to steps. A named pipeline may depend on the game's `options`."""
    if preprocess is None:
        return ()
    properties = game.get_properties(options)
    named = {**properties.pipelines}
    if properties.screen_shape:
        named.setdefault("ppo", _format_ppo_pipeline(properties.screen_shape))
    steps = _parse_text(named.get(preprocess, preprocess)) if isinstance(preprocess, str) else preprocess
    if not isinstance(steps, Sequence) or not all(isinstance(step, AnyStep) for step in steps):
        raise ValueError(
            f"preprocess must be {', '.join(map(repr, named))} or a list of steps such as 'Grayscale(), Stack(4)', "
            f"not {preprocess!r}. The registered steps are {', '.join(STEP_CLASSES)}"
        )
    validate_step_order(steps)
    return tuple(bind_palette(step, game, options) for step in steps)


def _format_ppo_pipeline(screen_shape: tuple[int, int]) -> str:
    """Return the whole screen in gray, with each side halved until it fits in `PPO_MAX_SHAPE`."""
    height, width = (
        max(math.ceil(side / 2 ** max(math.ceil(math.log2(side / limit)), 0)), PPO_MIN_SIDE)
        for side, limit in zip(screen_shape, PPO_MAX_SHAPE, strict=True)
    )
    return f"Grayscale(), Resize({height}, {width}), Stack(6)"


def _parse_text(text: str) -> list[AnyStep] | None:
    """Parse calls of registered steps with literal arguments. The text is never evaluated."""
    try:
        body = ast.parse(text.strip(), mode="eval").body
        calls: list[Any] = body.elts if isinstance(body, ast.Tuple | ast.List) else [body]
        parsed = [
            (
                STEP_CLASSES[call.func.id],
                [ast.literal_eval(argument) for argument in call.args],
                {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords},
            )
            for call in calls
        ]
    except SyntaxError, AttributeError, KeyError, ValueError:
        return None
    try:
        return [cls(*args, **kwargs) for cls, args, kwargs in parsed]
    except TypeError as error:
        raise ValueError(f"preprocess {text!r}: {error}") from None
