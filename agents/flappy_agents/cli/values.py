"""Converts the text of flags to values. Their ranges are validated where they are used."""

import argparse
import contextlib
import decimal
import json
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeAliasType

MAX_DIGITS = 30
_SEQUENCES, _MAPPINGS = (tuple, list, Sequence), (dict, Mapping)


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
    return any(_get_class(member) in (*_SEQUENCES, *_MAPPINGS) for member in get_alternatives(annotation))


def parse_value(annotation: object, tokens: Sequence[str]) -> object:
    """Convert tokens to the first member of `annotation` that accepts them, or raise ValueError."""
    alternatives = get_alternatives(annotation)
    if types.NoneType in alternatives and " ".join(tokens).lower() == "none":
        return None
    errors = []
    for member in sorted(alternatives, key=lambda member: member is str):
        try:
            if member is not types.NoneType:
                return _parse_member(member, tokens)
        except (ValueError, argparse.ArgumentTypeError) as error:
            errors.append(error)
    raise ValueError(str(errors[0]))


def _get_class(annotation: object) -> object:
    return typing.get_origin(annotation) or annotation


def _parse_member(annotation: object, tokens: Sequence[str]) -> object:
    kind, parameters, text = _get_class(annotation), typing.get_args(annotation), " ".join(tokens)
    if kind in _MAPPINGS:
        return parse_pairs(tokens)
    if kind in _SEQUENCES:
        if kind is not tuple or not parameters or parameters[-1] is ...:
            parameters = (parameters or (str,))[:1] * len(tokens)
        if len(parameters) != len(tokens):
            raise ValueError(f"expected {len(parameters)} values, not {text!r}")
        return tuple(parse_value(item, [token]) for item, token in zip(parameters, tokens, strict=True))
    if kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    if kind is Literal:
        return {str(choice): choice for choice in parameters}.get(text, text)
    return parse_int(text) if kind is int else float(text) if kind is float else text


def format_type(annotation: object) -> str:
    """Return the name of a type in `--help`."""
    kind, parameters = _get_class(annotation), typing.get_args(annotation)
    if kind is Literal:
        return "|".join(map(str, parameters))
    if kind in _SEQUENCES and parameters:
        return format_type(get_alternatives(parameters[0])[0])
    return "NAME=VALUE" if kind in _MAPPINGS else "INT" if kind is int else "FLOAT" if kind is float else "TEXT"
