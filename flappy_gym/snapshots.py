"""Snapshots: the state of a batch of envs as plain arrays, with the keywords that it is valid for."""

import dataclasses
import json
from collections.abc import Mapping

import numpy as np

from flappy_gym.core import EnvCore
from flappy_gym.engines.episode import decode_course_set
from flappy_gym.games.spec import THEMES, GameSpec
from flappy_gym.preprocess import AnyStep

type Snapshot = Mapping[str, np.ndarray]


def take_snapshot(core: EnvCore) -> dict[str, np.ndarray]:
    core.require_reset("snapshot")
    arrays = _get_arrays(core) | {"kwargs": _encode_kwargs(_describe_kwargs(core))}
    return {name: array.copy() for name, array in arrays.items()}


def restore_snapshot(core: EnvCore, snapshot: Snapshot) -> None:
    """Copy `snapshot` into `core`. If it is invalid, raise ValueError and change nothing."""
    arrays = _get_arrays(core)
    snapshot = {name: np.asarray(array) for name, array in snapshot.items()}
    if "kwargs" not in snapshot:
        snapshot = _upgrade_format_1(snapshot, core.config.game, arrays)
    _validate_kwargs(snapshot, core)
    for name, array in arrays.items():
        if name not in snapshot or (snapshot[name].shape, snapshot[name].dtype) != (array.shape, array.dtype):
            raise ValueError(f"snapshot must have an array {name!r} of {array.dtype} {array.shape}")
    _validate_records(snapshot, core)
    for name, array in arrays.items():
        array[...] = snapshot[name]
    core.has_reset = True


def _get_arrays(core: EnvCore) -> dict[str, np.ndarray]:
    return core.engine.get_arrays() | {f"history{i}": array for i, array in enumerate(core.pipeline.history)}


def _validate_kwargs(snapshot: Snapshot, core: EnvCore) -> None:
    try:
        stored = dict(json.loads(snapshot["kwargs"].tobytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"snapshot array 'kwargs' is corrupt: {error}") from None
    next_options = core.engine.next_options
    for name, expected in _describe_kwargs(core).items():
        # An assignable option matches by its value at construction or by its assigned value.
        is_assigned = name in next_options and np.array_equal(snapshot.get(f"next_{name}", ()), next_options[name])
        if stored.get(name, expected) != expected and not is_assigned:
            raise ValueError(f"snapshot has {name}={stored[name]!s:.200}, expected {expected!s:.200}")


def _validate_records(snapshot: Snapshot, core: EnvCore) -> None:
    """Raise ValueError for states that the rules could not have produced, since kernels do not check bounds."""
    game, options = core.config.game, core.config.engine.options
    for name, option in game.options.items():
        low, high = (option.low, option.high) if option.assignable else (options[name], options[name])
        for key in snapshot.keys() & {name, f"next_{name}"}:
            if (outside := snapshot[key][(snapshot[key] < low) | (snapshot[key] > high)]).size:
                raise ValueError(f"snapshot has {name}={outside[0]}, expected {low} to {high}")
    records = np.zeros(len(core.indices), game.record)
    for name in game.record.names or ():
        records[name] = snapshot[name]
    if game.validate_records and not (is_valid := game.validate_records(records)).all():
        raise ValueError(f"snapshot has an invalid {game.name} state in envs {np.flatnonzero(~is_valid).tolist()}")


def _encode_kwargs(kwargs: Mapping[str, object]) -> np.ndarray:
    return np.frombuffer(json.dumps(kwargs).encode(), np.uint8)


def _describe_kwargs(core: EnvCore) -> dict[str, object]:
    config, engine = core.config, core.config.engine
    return {
        "game": config.game.name,
        "pixels": bool(config.pixels),
        "num_envs": len(core.indices),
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
    names = [field.name for field in dataclasses.fields(step)] if dataclasses.is_dataclass(step) else vars(step)
    literals = [name for name in names if isinstance(getattr(step, name), int | float | str | np.number)]
    return f"{type(step).__name__}({', '.join(f'{name}={getattr(step, name)}' for name in literals)})"


def _upgrade_format_1(snapshot: Snapshot, game: GameSpec, current: Snapshot) -> Snapshot:
    """Convert a snapshot of release 0.1.0. It has no keywords, and some of its fields were shorter or narrower."""
    upgraded, kwargs = dict(snapshot), {}
    for name in game.options.keys() & current.keys():
        values = upgraded.setdefault(name, np.full_like(current[name], game.options[name].default))
        upgraded[f"next_{name}"], kwargs[name] = values, int(values.flat[0])
    for name in upgraded.keys() & current.keys():
        array, template = upgraded[name], current[name]
        if array.ndim == template.ndim == 2 and np.can_cast(array.dtype, template.dtype):
            padding = max(template.shape[1] - array.shape[1], 0)
            upgraded[name] = np.pad(array, ((0, 0), (0, padding))).astype(template.dtype)
    return upgraded | {"kwargs": _encode_kwargs(kwargs)}
