"""A flag for each field of the `Config` dataclasses, those of plugins included."""

import argparse
import dataclasses
import functools
import types
import typing
from collections.abc import Iterable, Sequence
from pathlib import Path

from flappy_agents.cli.values import format_type, get_alternatives, is_collection, parse_value
from flappy_agents.config.base import Config
from flappy_agents.config.registry import ALGORITHMS, DEFAULT_PRESET, PRESETS
from flappy_agents.fields import format_value

_PREFIX = "setting:"  # separates the settings from a command's own flags in the namespace


def get_setting_types(config_class: type[Config]) -> dict[str, object]:
    """Return the annotation of each field that has a flag."""
    hints = typing.get_type_hints(config_class)
    return {field.name: hints[field.name] for field in dataclasses.fields(config_class) if field.name != "preset"}


def add_setting_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of all algorithms. They keep their text until the config, and so their type, is known."""
    annotations: dict[str, list[object]] = {}
    for algorithm in ALGORITHMS.values():
        for name, annotation in get_setting_types(algorithm.config_class).items():
            annotations.setdefault(name, []).append(annotation)
    group = parser.add_argument_group("settings")
    for name, candidates in annotations.items():
        _add_flag(group, dict.fromkeys([format_flag(name), f"--{name}"]), name, candidates)


def add_setting_help(parser: argparse.ArgumentParser, arguments: Sequence[str], excluded: Sequence[str]) -> None:
    """Add the flags of the first preset in `arguments`, or of the default, with their docstrings and values."""
    from docstring_parser import parse_from_object

    preset = next((argument for argument in arguments if argument in PRESETS), DEFAULT_PRESET)
    base = PRESETS[preset]
    descriptions = {
        parameter.arg_name: parameter.description
        for base_class in reversed(type(base).__mro__[:-1])
        for parameter in parse_from_object(base_class).params
    }
    group = parser.add_argument_group(f"settings of {preset}")
    for name, annotation in get_setting_types(type(base)).items():
        if name in excluded:
            continue
        text = f"{descriptions.get(name) or ''} (default: {format_value(getattr(base, name)) or 'none'})"
        _add_flag(group, [format_flag(name)], name, [annotation], text.strip().replace("%", "%%"))


def read_overrides(arguments: argparse.Namespace, bases: Sequence[Config]) -> dict[str, object]:
    """Return the value of each setting flag that was given."""
    given = {key.removeprefix(_PREFIX): value for key, value in vars(arguments).items() if key.startswith(_PREFIX)}
    return {
        name: parse_setting(bases, name, [str(tokens)] if isinstance(tokens, bool) else tokens)
        for name, tokens in given.items()
    }


def parse_setting(bases: Sequence[Config], name: str, tokens: Sequence[str] | str) -> object:
    """Convert a flag's tokens, or one value of `--vary`, to the setting's type in the first base that has it."""
    annotation = next((hints[name] for base in bases if name in (hints := get_setting_types(type(base)))), str)
    if isinstance(tokens, str):
        tokens = tokens.split() if is_collection(annotation) else [tokens]
    try:
        return parse_value(annotation, tokens)
    except ValueError as error:
        raise ValueError(f"{format_flag(name)}: {error}") from None


def get_config_name(path: Path) -> str:
    """Return the name of a `--config` file: its stem, or for a run's config.json the run directory's name."""
    return (path.resolve().parent.name or path.stem) if path.name == "config.json" else path.stem


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _add_flag(
    group: argparse._ArgumentGroup, flags: Iterable[str], name: str, annotations: list[object], text: str = ""
) -> None:
    members = [m for annotation in annotations for m in get_alternatives(annotation) if m is not types.NoneType]
    add = functools.partial(group.add_argument, *flags, dest=_PREFIX + name, default=argparse.SUPPRESS, help=text)
    if all(member is bool for member in members):
        add(action=argparse.BooleanOptionalAction)
    else:
        nargs = "+" if any(map(is_collection, annotations)) else 1
        add(nargs=nargs, metavar="|".join(map(format_type, members)))
