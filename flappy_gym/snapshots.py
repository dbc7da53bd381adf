"""The keywords that a snapshot stores, and their comparison with those of the env that restores it."""

import dataclasses
import json
from collections.abc import Mapping

import numpy as np

from flappy_gym.config import EnvConfig
from flappy_gym.engines.courses import decode_course_set
from flappy_gym.games.spec import THEMES
from flappy_gym.preprocess import AnyStep

KWARGS_KEY = "kwargs"


def encode_kwargs(config: EnvConfig, num_envs: int) -> np.ndarray:
    """Return the keywords as JSON, in a uint8 array."""
    return np.frombuffer(json.dumps(_describe_kwargs(config, num_envs)).encode(), np.uint8).copy()


def validate_snapshot(
    snapshot: Mapping[str, np.ndarray], config: EnvConfig, num_envs: int, current: Mapping[str, np.ndarray]
) -> Mapping[str, np.ndarray]:
    """Check that `snapshot` comes from an env with the same keywords, and return it in the current format.

    Args:
        snapshot: The arrays to restore.
        config: The keywords of the restoring env.
        num_envs: Its size.
        current: Its engine's `state_dict()`.

    Raises:
        ValueError: If a keyword differs. The message names it.
    """
    if KWARGS_KEY in snapshot:
        try:
            stored = dict(json.loads(np.asarray(snapshot[KWARGS_KEY]).tobytes()))
        except (TypeError, ValueError) as error:
            raise ValueError(f"snapshot array {KWARGS_KEY!r} is corrupt: {error}") from None
    else:
        snapshot, stored = _upgrade_format_1(snapshot, config, current)
    for name, expected in _describe_kwargs(config, num_envs).items():
        # An assignable option matches by its value at construction or by its assigned value.
        key = f"next_{name}"
        if stored.get(name, expected) != expected and not (
            key in current and np.array_equal(snapshot.get(key, ()), current[key])
        ):
            raise ValueError(f"snapshot has {name}={stored[name]!s:.200}, expected {expected!s:.200}")
    return snapshot


def _describe_kwargs(config: EnvConfig, num_envs: int) -> dict[str, object]:
    engine = config.engine
    return {
        "game": config.game.name,
        "pixels": bool(config.pixels),
        "num_envs": num_envs,
        **engine.options,
        "course": str(decode_course_set(engine.course_set)),
        "rewards": dict(engine.rewards),
        "frame_skip": engine.frame_skip,
        "max_episode_steps": engine.max_steps,
        "theme": THEMES[engine.theme],
        "preprocess": [_describe_step(step) for step in config.steps],
    }


def _describe_step(step: AnyStep) -> str:
    """Format a step with its literal attributes. The repr of any other value may hold a memory address."""
    values = (
        {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
        if dataclasses.is_dataclass(step)
        else vars(step)
    )
    literals = (
        f"{name}={value}" for name, value in values.items() if isinstance(value, int | float | str | np.number)
    )
    return f"{type(step).__name__}({', '.join(literals)})"


def _upgrade_format_1(
    snapshot: Mapping[str, np.ndarray], config: EnvConfig, current: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """Convert a snapshot of release 0.1.0. It has no keywords, and some of its fields were shorter or narrower."""
    upgraded, stored = {name: np.asarray(array) for name, array in snapshot.items()}, {}
    for name, option in config.game.options.items():
        if name in current:
            values = upgraded.setdefault(name, np.full_like(current[name], option.default))
            upgraded[f"next_{name}"], stored[name] = values, int(values.flat[0])
    for name in upgraded.keys() & current.keys():
        array, template = upgraded[name], current[name]
        if (
            array.ndim == template.ndim == 2
            and array.shape[1] <= template.shape[1]
            and np.can_cast(array.dtype, template.dtype)
        ):
            upgraded[name] = np.pad(array, ((0, 0), (0, template.shape[1] - array.shape[1]))).astype(template.dtype)
    return upgraded, stored
