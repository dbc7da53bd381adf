"""Snapshots: the state of a batch of envs as plain arrays, with the keywords that it is valid for."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping

import numpy as np

from flappy_gym.core import EnvCore
from flappy_gym.engines.episode import decode_course_set
from flappy_gym.engines.native import encode_range
from flappy_gym.games.spec import THEMES, GameSpec
from flappy_gym.preprocess import AnyStep

type Arrays = Mapping[str, np.ndarray]


class Snapshot(Mapping[str, np.ndarray]):
    """A read-only mapping of arrays. It holds raw copies of an env's buffers, and names their parts on demand."""

    def __init__(self, core: EnvCore) -> None:
        core.require_reset("snapshot")
        self._game, self._kwargs = core.config.game, _get_kwargs_text(core)
        self._buffers = {name: buffer.copy() for name, buffer in _get_buffers(core).items()}

    @functools.cached_property
    def _arrays(self) -> Arrays:
        arrays = _split_buffers(self._game, self._buffers) | {"kwargs": _encode_text(self._kwargs)}
        return {name: np.broadcast_to(array, array.shape) for name, array in arrays.items()}  # read-only views

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def restore_snapshot(core: EnvCore, snapshot: Arrays) -> None:
    """Copy `snapshot` into `core`. If it is invalid, raise ValueError and change nothing."""
    game, arrays = core.config.game, _get_buffers(core)
    if type(snapshot) is Snapshot and snapshot._game is game and snapshot._kwargs == _get_kwargs_text(core):
        snapshot = snapshot._buffers  # they cannot have been modified, so they need no validation
    else:
        arrays = _split_buffers(game, arrays)
        snapshot = _upgrade_snapshot({name: np.asarray(array) for name, array in snapshot.items()}, game, arrays)
        _validate_kwargs(snapshot, core)
        for name, array in arrays.items():
            if name not in snapshot or (snapshot[name].shape, snapshot[name].dtype) != (array.shape, array.dtype):
                raise ValueError(f"snapshot must have an array {name!r} of {array.dtype} {array.shape}")
        _validate_records(snapshot, core)
    for name, array in arrays.items():
        array[...] = snapshot[name]
    core.has_reset = True


def _get_buffers(core: EnvCore) -> Arrays:
    if core.engine_name == "ple":
        raise ValueError("engine='ple' has no snapshots, since PLE's state is not arrays: use deepcopy or pickle")
    return core.engine.buffers | {f"history{i}": array for i, array in enumerate(core.pipeline.history)}


def _split_buffers(game: GameSpec, buffers: Arrays) -> dict[str, np.ndarray]:
    """Return views of the buffers, with one for each field of the records and each assignable option."""
    arrays = dict(buffers)
    records, option_ranges = arrays.pop("records").view(game.record), arrays.pop("option_ranges")
    fields = {name: records[name] for name in game.record.names or ()}
    return fields | {f"next_{name}": option_ranges[:, i] for i, name in enumerate(game.assignable_options)} | arrays


def _validate_kwargs(snapshot: Arrays, core: EnvCore) -> None:
    try:
        stored = {"repeat_action_probability": 0.0} | json.loads(snapshot["kwargs"].tobytes())
    except (TypeError, ValueError) as error:
        raise ValueError(f"snapshot array 'kwargs' is corrupt: {error}") from None
    for name, expected in json.loads(_get_kwargs_text(core)).items():
        # An assignable option matches by its value at construction or by its assigned value.
        is_assigned = name in core.config.game.assignable_options and np.array_equal(
            snapshot.get(f"next_{name}", ()), core.engine.get_option_ranges(name)
        )
        if stored.get(name, expected) != expected and not is_assigned:
            raise ValueError(f"snapshot has {name}={stored[name]!s:.200}, expected {expected!s:.200}")


def _validate_records(snapshot: Arrays, core: EnvCore) -> None:
    """Raise ValueError for states that the rules could not have produced, since kernels do not check bounds."""
    game, options = core.config.game, core.config.engine.options
    for name in game.options.keys() & snapshot.keys():
        values, low, high = snapshot[name], options[name], options[name]
        if (option := game.options[name]).assignable:
            first, count, stride = snapshot[f"next_{name}"].T
            values, low, high = np.hstack((values, first, first + (count - 1) * stride)), option.low, option.high
        if (outside := values[(values < low) | (values > high)]).size:
            raise ValueError(f"snapshot has {name}={outside[0]}, expected {low} to {high}")
    if "sticky" in snapshot and (snapshot["sticky"][:, 0].astype(np.uint64) >= len(game.actions)).any():
        raise ValueError(f"snapshot has a previous action that {game.name} does not have")
    records = np.zeros(len(core.indices), game.record)
    for name in game.record.names or ():
        records[name] = snapshot[name]
    if game.validate_records and not (is_valid := game.validate_records(records)).all():
        raise ValueError(f"snapshot has an invalid {game.name} state in envs {np.flatnonzero(~is_valid).tolist()}")


def _encode_text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def _get_kwargs_text(core: EnvCore) -> str:
    if core.snapshot_kwargs is None:
        config, engine = core.config, core.config.engine
        kwargs = {
            "game": config.game.name,
            "pixels": bool(config.pixels),
            "num_envs": len(core.indices),
            **engine.options,
            "course": str(decode_course_set(engine.course_set)),
            "rewards": dict(engine.rewards),
            "frame_skip": engine.frame_skip,
            "repeat_action_probability": engine.repeat_action_probability,
            "max_episode_steps": engine.max_steps,
            "theme": THEMES[engine.theme],
            "preprocess": [_describe_step(step) for step in config.steps],
        }
        core.snapshot_kwargs = json.dumps(kwargs, default=str)
    return core.snapshot_kwargs


def _describe_step(step: AnyStep) -> str:
    """Format a step with its literal attributes. The repr of any other value may hold a memory address."""
    names = [field.name for field in dataclasses.fields(step)] if dataclasses.is_dataclass(step) else vars(step)
    literals = [name for name in names if isinstance(getattr(step, name), int | float | str | np.number)]
    return f"{type(step).__name__}({', '.join(f'{name}={getattr(step, name)}' for name in literals)})"


def _upgrade_snapshot(snapshot: Arrays, game: GameSpec, current: Arrays) -> Arrays:
    """Convert a snapshot of an earlier release. In format 2 it has no wins, and an option has no range."""
    upgraded = dict(snapshot if "kwargs" in snapshot else _upgrade_format_1(snapshot, game, current))
    upgraded.setdefault("won", np.zeros_like(current["won"]))
    for key in (f"next_{name}" for name in game.assignable_options):
        if key in upgraded and upgraded[key].ndim == 1:
            upgraded[key] = np.array([encode_range(value) for value in upgraded[key].astype(int).tolist()])
    return upgraded


def _upgrade_format_1(snapshot: Arrays, game: GameSpec, current: Arrays) -> Arrays:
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
    return upgraded | {"kwargs": _encode_text(json.dumps(kwargs))}
