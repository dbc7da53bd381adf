"""The `flappy-gym sweep` command."""

import argparse
import functools
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from flappy_agents import sweep
from flappy_agents.cli import settings
from flappy_agents.cli.progress import open_progress_bar
from flappy_agents.cli.values import parse_int
from flappy_agents.config.base import Config
from flappy_agents.config.registry import PRESETS, get_preset
from flappy_agents.errors import RunError
from flappy_agents.storage.directory import read_config_file
from flappy_agents.sweep.slurm import DEFAULT_MINUTES
from flappy_agents.sweep.summary import Row, require_replaceable_summary
from flappy_gym.validation import validate_int

SBATCH_FLAGS = {
    "partition": "The partition to submit to.",
    "account": "The account to charge.",
    "mem": "Memory for each run, such as 4G.",
    "gres": "Generic resources for each run, such as gpu:1.",
}
TABLE_COLUMNS = ("run", "status", "steps", "seconds", "score", "return", "score_per_crash")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_own_arguments(parser)
    settings.add_setting_flags(parser)


def add_help_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s [PRESET ...] [--config FILE ...] [--vary SETTING VALUE ...] [--seeds N ...] [OPTIONS]"
    parser.epilog = "A setting applies to every run. A repeated command skips finished runs and resumes the others."
    _add_own_arguments(parser)
    settings.add_setting_help(parser, arguments, exclude=["seed"])


def _add_own_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("presets", nargs="*", metavar="PRESET", help=f"Any of {', '.join(PRESETS)}.")
    add("--config", type=Path, nargs="+", action="extend", default=[], metavar="FILE", help="Configs to sweep.")
    add(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("SETTING", "VALUE"),
        help="A setting and its values, as in '--vary gamma 0.9 0.99'. Can be repeated.",
    )
    add("--seeds", type=parse_int, nargs="+", metavar="N", help="(default: 0 1 2)")
    add("--out", type=Path, default=Path("runs/sweep"), metavar="DIR", help="(default: %(default)s)")
    add("--workers", type=parse_int, metavar="N", help="Concurrent runs. Locally, one for each core by default.")
    add = parser.add_argument_group("Slurm").add_argument
    add("--slurm", action="store_true", help="Submit job arrays and wait for them.")
    add(
        "--minutes",
        type=parse_int,
        help=f"The time limit, at which a run is requeued. (default: {DEFAULT_MINUTES})",
    )
    for name, description in SBATCH_FLAGS.items():
        add(f"--{name}", help=description)


def run_command(arguments: argparse.Namespace) -> None:
    bases, backend = _read_base_configs(arguments), _create_backend(arguments)
    configs = list(bases.values())
    vary: dict[str, list[object]] = {}
    for flag, *texts in arguments.vary:
        if not texts:
            raise ValueError(f"--vary takes a setting and then its values, with spaces between, not just {flag!r}")
        name = flag.replace("-", "_")
        vary.setdefault(name, []).extend(settings.parse_setting(configs, name, text) for text in texts)
    overrides = settings.read_overrides(arguments, configs)
    jobs = sweep.create_jobs(bases, vary, arguments.seeds or [0, 1, 2], arguments.out.absolute(), overrides)
    require_replaceable_summary(arguments.out)

    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # stops and saves the runs too
    try:
        with open_progress_bar() as show_progress:

            def report_progress(fraction: float, finished_count: int, failed_count: int) -> None:
                show_progress(fraction, f"{finished_count} of {len(jobs)} runs finished, {failed_count} failed")

            failures = sweep.run_sweep(jobs, backend, report_progress)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        rows = sweep.write_summary(arguments.out)
    if rows:
        print(_format_table(rows))
    for job, message in failures.items():
        print(f"{job.output_directory}: {message}")
    if failures:
        sys.stdout.flush()
        raise RunError(f"{len(failures)} of {len(jobs)} runs failed")
    print(f"{len(jobs)} runs are finished in {arguments.out}")


def _read_base_configs(arguments: argparse.Namespace) -> dict[str, Config]:
    bases = {name: get_preset(name) for name in arguments.presets}
    for path in arguments.config:
        name, config = settings.get_config_name(path), read_config_file(path)
        if bases.setdefault(name, config) != config:
            raise ValueError(
                f"two configs are named {name!r}, and their runs would share a directory: rename {path}"
            )
    if not bases:
        raise ValueError("give at least one preset or --config")
    return bases


def _create_backend(arguments: argparse.Namespace) -> sweep.Backend:
    options = {name: value for name in ("minutes", *SBATCH_FLAGS) if (value := vars(arguments)[name]) is not None}
    if arguments.workers is not None:
        validate_int("--workers", arguments.workers, 1)
    for name, value in options.items():
        if not arguments.slurm:
            raise ValueError(f"--{name} needs --slurm")
        if value == "":
            raise ValueError(f"--{name} must not be empty")
    if not arguments.slurm:
        return functools.partial(sweep.run_locally, workers=arguments.workers)
    return functools.partial(
        sweep.run_on_slurm,
        log_directory=arguments.out / "slurm",
        workers=arguments.workers,
        minutes=validate_int("--minutes", options.pop("minutes", DEFAULT_MINUTES), 1),
        sbatch_options=options,
    )


def _format_table(rows: Sequence[Row]) -> str:
    def format_cell(value: str | float | None) -> str:
        if value is None or isinstance(value, str):
            return value or "-"
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"

    table = [list(TABLE_COLUMNS), *([format_cell(row[column]) for column in TABLE_COLUMNS] for row in rows)]
    name_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]) for name, *cells in table
    )
