"""Converts the text of flags to values. Ranges are validated where the values are used."""

import argparse
import contextlib
import decimal
import json
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeAliasType

MAX_DIGITS = 30


def parse_int(text: str) -> int:
    """Parse an integer, also in a form such as `1e6` or `1_000`."""
    with contextlib.suppress(decimal.DecimalException):
        number = decimal.Decimal(text)
        if number.is_finite() and number.adjusted() < MAX_DIGITS and number == int(number):
            return int(number)
    raise argparse.ArgumentTypeError(f"expected an integer, not {text!r}")


def parse_pairs(tokens: Sequence[str]) -> dict[str, object]:
    """Parse `NAME=VALUE` tokens. A value is JSON if it is valid as such, and otherwise text."""
    pairs: dict[str, object] = {}
    for token in tokens:
        name, separator, text = token.partition("=")
        if not separator or name in pairs:
            raise ValueError(f"expected NAME=VALUE with each name once, not {token!r}")
        pairs[name] = text
        with contextlib.suppress(json.JSONDecodeError):
            pairs[name] = json.loads(text)
    return pairs


def get_alternatives(annotation: object) -> list[object]:
    """Return the members of a union, or the one type, without aliases and `Annotated`."""
    if isinstance(annotation, TypeAliasType):
        return get_alternatives(annotation.__value__)
    origin, parameters = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return get_alternatives(parameters[0])
    if origin is types.UnionType:
        return [member for parameter in parameters for member in get_alternatives(parameter)]
    return [annotation]


def is_collection(annotation: object) -> bool:
    """Return whether a value of this type takes several tokens."""
    return any(
        _get_class(member) in (tuple, list, Sequence, dict, Mapping) for member in get_alternatives(annotation)
    )


def parse_value(annotation: object, tokens: Sequence[str]) -> object:
    """Convert tokens to the first member of `annotation` that accepts them. `None` stands for None.

    Raises:
        ValueError: If no member accepts them.
    """
    alternatives = get_alternatives(annotation)
    if types.NoneType in alternatives:
        if [token.lower() for token in tokens] == ["none"]:
            return None
        alternatives.remove(types.NoneType)
    messages = []
    for member in sorted(alternatives, key=lambda member: member is str):
        try:
            return _parse_member(member, tokens)
        except (ValueError, argparse.ArgumentTypeError) as error:
            messages.append(str(error))
    raise ValueError(messages[0])


def _get_class(annotation: object) -> object:
    return typing.get_origin(annotation) or annotation


def _parse_member(annotation: object, tokens: Sequence[str]) -> object:
    kind, parameters = _get_class(annotation), typing.get_args(annotation)
    if kind in (dict, Mapping):
        return parse_pairs(tokens)
    if kind in (tuple, list, Sequence):
        if kind is not tuple or not parameters or parameters[-1] is ...:
            parameters = (parameters or (str,))[:1] * len(tokens)
        if len(parameters) != len(tokens):
            raise ValueError(f"expected {len(parameters)} values, not {' '.join(tokens)!r}")
        return tuple(parse_value(item, [token]) for item, token in zip(parameters, tokens, strict=True))
    if len(tokens) != 1:
        raise ValueError(f"expected one value, not {' '.join(tokens)!r}")
    text = tokens[0]
    if kind is bool:
        if text.lower() not in ("true", "false"):
            raise ValueError(f"expected true or false, not {text!r}")
        return text.lower() == "true"
    if kind is Literal:
        return {str(choice): choice for choice in parameters}.get(text, text)
    return parse_int(text) if kind is int else float(text) if kind is float else text
