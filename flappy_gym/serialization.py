"""The JSON form of the keywords in `env.spec`.

A value that JSON lacks becomes a tagged dict, such as `{"$range": [0, 200, 1]}`, which the constructors decode.
"""

import dataclasses
import enum
import pkgutil
import sys
import uuid
from collections.abc import Collection, Mapping, MappingView
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from flappy_gym.games import GameSpec, Palette
from flappy_gym.games.registry import is_registered
from flappy_gym.preprocess import AnyStep
from flappy_gym.preprocess.parsing import STEP_CLASSES

_VIEW_TYPES = (MappingProxyType, MappingView)  # such as `env.rewards`, on which a deep copy of the spec fails
# Objects with no import path, such as lambdas, by the key that their JSON form holds.
_LOCAL_OBJECTS: dict[str, object] = {}


class SerializableEnvSpec(EnvSpec):
    """An `EnvSpec` whose `to_json` encodes the keywords of this package's envs and wrappers."""

    @classmethod
    def from_spec(cls, spec: EnvSpec | None) -> EnvSpec | None:
        if spec is None:
            return None
        values = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec) if field.init}
        views = {name: value for name, value in spec.kwargs.items() if isinstance(value, _VIEW_TYPES)}
        return cls(**values | {"kwargs": spec.kwargs | _encode_keyword(views)})

    def to_json(self) -> str:
        return EnvSpec.to_json(self._encode_kwargs())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnvSpec) and vars(self._encode_kwargs()) == vars(type(self)._encode_kwargs(other))

    def _encode_kwargs(self: EnvSpec) -> EnvSpec:
        wrappers = tuple(
            dataclasses.replace(wrapper, kwargs=_encode_keyword(wrapper.kwargs))
            if _is_builtin(wrapper.entry_point)
            else wrapper
            for wrapper in self.additional_wrappers
        )
        kwargs = _encode_keyword(self.kwargs) if _is_builtin(self.entry_point) else self.kwargs
        return dataclasses.replace(self, kwargs=kwargs, additional_wrappers=wrappers)


class SpecAttribute:
    """Stores the spec that `gym.make` assigns to an env as a `SerializableEnvSpec`."""

    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """The id and the keywords that the env was made with."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = SerializableEnvSpec.from_spec(spec)


def decode_keyword(value: Any) -> Any:
    """Convert a keyword from its JSON form. Any other value is returned as it is."""
    match value:
        case {"$range": bounds}:
            return range(*bounds)
        case {"$tuple": items}:
            return tuple(decode_keyword(items))
        case {"$dict": items}:
            return dict(decode_keyword(items))
        case {"$array": [values, dtype]}:
            return np.array(values, dtype)[()]
        case {"$object": [name, attributes]}:
            return _decode_object(STEP_CLASSES.get(name) or _resolve_reference(name), attributes)
        case {"$import": reference}:
            return _resolve_reference(reference)
        case list():
            return [decode_keyword(item) for item in value]
    return value


def _encode_keyword(value: Any) -> Any:
    """Encode a constructor's argument, for which the type of a number or a collection is irrelevant."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, GameSpec) and is_registered(value):
        return value.name
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _encode_keyword(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str | range):
        return [_encode_keyword(item) for item in (sorted(value) if isinstance(value, set | frozenset) else value)]
    return _encode_exactly(value)


def _encode_exactly(value: Any) -> Any:
    """Encode a value with its type, on which a custom step may depend."""
    match value:
        case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
            return {"$array": [value.tolist(), value.dtype.name]}
        case None | int() | float() | str():
            return value
        case range():
            return {"$range": [value.start, value.stop, value.step]}
        case list():
            return [_encode_exactly(item) for item in value]
        case tuple() if type(value) is tuple:
            return {"$tuple": _encode_exactly(list(value))}
        case dict():
            return {"$dict": _encode_exactly(list(value.items()))}
    if isinstance(value, AnyStep | Palette):
        cls = type(value)
        fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
        name = cls.__name__ if STEP_CLASSES.get(cls.__name__) is cls else _find_reference(cls)
        return {"$object": [name, {key: _encode_exactly(getattr(value, key)) for key in (*fields, *vars(value))}]}
    return {"$import": _find_reference(value)}


def _decode_object(cls: type, attributes: Mapping[str, Any]) -> object:
    attributes = {name: decode_keyword(value) for name, value in attributes.items()}
    if _is_builtin(cls.__module__):
        return cls(**attributes)
    step: object = object.__new__(cls)  # a custom step's attributes need not be the arguments of its constructor
    for name, value in attributes.items():
        object.__setattr__(step, name, value)
    return step


def _find_reference(value: object) -> str:
    """Return "module:attribute" for a value that a module holds, and otherwise a key of `_LOCAL_OBJECTS`."""
    for module_name in (getattr(value, "__module__", ""), *sys.modules):
        for name, attribute in getattr(sys.modules.get(module_name), "__dict__", {}).items():
            if attribute is value:
                return f"{module_name}:{name}"
    key = next((key for key, known in _LOCAL_OBJECTS.items() if known is value), None)
    key = key or f"{getattr(value, '__qualname__', type(value).__name__)}@{uuid.uuid4().hex}"
    _LOCAL_OBJECTS[key] = value
    return key


def _resolve_reference(reference: str) -> Any:
    if reference in _LOCAL_OBJECTS:
        return _LOCAL_OBJECTS[reference]
    try:
        return pkgutil.resolve_name(reference)
    except (AttributeError, ImportError, ValueError) as error:
        raise ValueError(
            f"the spec refers to {reference!r}, which cannot be imported in this process: "
            "register it, or define it at the top level of a module"
        ) from error


def _is_builtin(entry_point: object) -> bool:
    return str(entry_point).startswith("flappy_gym.")
