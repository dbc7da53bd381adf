"""The `flappy-gym train` command."""

import argparse
import contextlib
import gc
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from flappy_agents.cli import settings
from flappy_agents.config.base import Config, apply_overrides
from flappy_agents.config.registry import DEFAULT_PRESET, PRESETS, get_default_preset, get_preset
from flappy_agents.storage.directory import RunDirectory, read_config_file

EXCLUDED_SETTINGS = ()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [PRESET | --config FILE] [--out DIR] [--resume] [SETTINGS]"
    add = parser.add_argument
    add("preset", nargs="?", metavar="PRESET", help=f"One of {', '.join(PRESETS)}. (default: {DEFAULT_PRESET})")
    add("--config", type=Path, metavar="FILE", help="Start from a run's config.json in place of a preset.")
    add("--out", type=Path, metavar="DIR", help="The run directory. By default, a new one under runs/.")
    add("--resume", action="store_true", help="Resume the run in DIR. Its length can be raised.")


def run_command(arguments: argparse.Namespace) -> None:
    name, base = _select_base_config(arguments)
    config = apply_overrides(base, settings.read_overrides(arguments, [base]))
    if arguments.out and not arguments.resume:
        RunDirectory(arguments.out).require_unused()  # before the slow import of torch

    with _freeze_imported_objects():
        from flappy_agents.inference.statistics import format_evaluation
        from flappy_agents.training.trainer import raise_malloc_threshold, train

    raise_malloc_threshold()
    reservation = contextlib.nullcontext(arguments.out) if arguments.out else _reserve_directory(name)
    with reservation as directory:
        summary = train(config, directory, arguments.resume, progress=True)
    if "score" in summary:
        print(format_evaluation(summary))
    print(f"saved in {directory}")


def _select_base_config(arguments: argparse.Namespace) -> tuple[str, Config]:
    """Return the config that the flags override, and a name for its default directory."""
    if arguments.preset and arguments.config:
        raise ValueError("give a preset or --config, not both")
    if arguments.resume and not arguments.out:
        raise ValueError("--resume needs --out, the directory of the run")
    if arguments.config:
        return settings.get_config_name(arguments.config), read_config_file(arguments.config)
    game = settings.read_overrides(arguments, []).get("game")
    name = arguments.preset or get_default_preset(str(game) if game else None)
    base = get_preset(name)
    if arguments.resume and ((directory := RunDirectory(arguments.out)).exists() or not arguments.preset):
        base = directory.read_config()
        if arguments.preset not in (None, base.preset):
            raise ValueError(f"{directory.path} is not a run of {name}: omit PRESET to resume it")
    return name, base


@contextlib.contextmanager
def _freeze_imported_objects() -> Iterator[None]:
    """Keep the garbage collector from scanning torch's objects, which slows the start."""
    if "torch" in sys.modules:  # `main` was called by a program, whose own objects must stay collectable
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _reserve_directory(name: str) -> Iterator[Path]:
    """Create a directory under runs/ that no concurrent command has, and remove it if it stays empty."""
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    try:
        yield path
    finally:
        with contextlib.suppress(OSError):
            os.removedirs(path)
