"""The bounds of hyperparameters. A config class declares them once, for configs and SB3 constructors alike."""

import dataclasses
import difflib
import functools
import json
import os
import typing
from collections.abc import Mapping
from typing import Annotated, Any

from annotated_types import Ge, Gt, Interval

from flappy_agents.errors import RunError

PositiveInt = Annotated[int, Interval(ge=1, lt=2**63)]
NonNegativeInt = Annotated[int, Interval(ge=0, lt=2**63)]
UnitInterval = Annotated[float, Interval(ge=0, le=1)]
PositiveFloat = Annotated[float, Gt(0)]
NonNegativeFloat = Annotated[float, Ge(0)]


def validate_fields(config_class: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Check `values` against the annotations of the same names in a config class.

    Returns:
        The values, converted to the annotated types.

    Raises:
        RunError: A name is not a field, or a value has the wrong type or is out of bounds.
    """
    import pydantic  # slow to import, and --help does not need it

    names = [field.name for field in dataclasses.fields(config_class)]
    validated = {}
    for name, value in values.items():
        if name not in names:
            hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, names, 1))
            raise RunError(f"{config_class.algorithm} has no setting {name!r}{hint}")
        is_integral = isinstance(value, float) and value.is_integer() and abs(value) < 2**63  # such as 1e6
        try:
            text = json.dumps(int(value) if is_integral else value, default=_to_json)
            validated[name] = _get_type_adapter(config_class, name).validate_json(text, strict=True)
        except pydantic.ValidationError as error:
            raise RunError(f"{name}: {error.errors()[0]['msg'].lower()}, not {value!r}") from None
    return validated


def format_value(value: object) -> str:
    """Return a setting's value as its flag takes it."""
    if isinstance(value, Mapping):
        return " ".join(f"{key}={item}" for key, item in value.items())
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _to_json(value: Any) -> Any:
    """Convert NumPy values and paths. Anything else becomes an object, which no field accepts."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else {"object": repr(value)}


@functools.cache
def _get_type_adapter(config_class: Any, name: str) -> Any:
    import pydantic

    annotation = typing.get_type_hints(config_class, include_extras=True)[name]
    return pydantic.TypeAdapter(annotation, config={"allow_inf_nan": False})
