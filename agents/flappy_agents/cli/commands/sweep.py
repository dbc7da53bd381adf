"""The `flappy-gym sweep` command."""

import argparse
import functools
import signal
from collections.abc import Sequence
from pathlib import Path

from flappy_agents import sweep
from flappy_agents.cli import settings
from flappy_agents.cli.values import parse_int
from flappy_agents.config.base import Config
from flappy_agents.config.registry import PRESETS, get_preset
from flappy_agents.errors import RunError
from flappy_agents.progress import open_progress_bar
from flappy_agents.storage.directory import read_config_file
from flappy_agents.sweep.slurm import DEFAULT_MINUTES
from flappy_agents.sweep.summary import Row, require_replaceable_summary

SBATCH_FLAGS = {
    "partition": "The partition to submit to.",
    "account": "The account to charge.",
    "mem": "Memory for each run, such as 4G.",
    "gres": "Generic resources for each run, such as gpu:1.",
}
EXCLUDED_SETTINGS = ("seed",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [PRESET ...] [--config FILE ...] [--vary SETTING VALUE ...] [--seeds N ...] [OPTIONS]"
    parser.epilog = "A setting applies to every run. A repeated command skips finished runs and resumes the others."
    add = parser.add_argument
    add("presets", nargs="*", metavar="PRESET", help=f"Any of {', '.join(PRESETS)}.")
    add("--config", type=Path, nargs="+", action="extend", default=[], metavar="FILE", help="Configs to sweep.")
    description = "A setting and its values, as in '--vary gamma 0.9 0.99'. Can be repeated."
    add("--vary", nargs="+", action="append", default=[], metavar=("SETTING", "VALUE"), help=description)
    add("--seeds", type=parse_int, nargs="+", metavar="N", help="(default: 0 1 2)")
    add("--out", type=Path, default=Path("runs/sweep"), metavar="DIR", help="(default: %(default)s)")
    add("--workers", type=parse_int, metavar="N", help="Concurrent runs. Locally, one for each core by default.")
    add = parser.add_argument_group("Slurm").add_argument
    add("--slurm", action="store_true", help="Submit job arrays and wait for them.")
    add("--minutes", type=parse_int, help=f"A run is requeued at this time limit. (default: {DEFAULT_MINUTES})")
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
        print(f"{job.output_directory}: {message}", flush=True)
    if failures:
        raise RunError(f"{len(failures)} of {len(jobs)} runs failed")
    print(f"{len(jobs)} runs are finished in {arguments.out}")


def _read_base_configs(arguments: argparse.Namespace) -> dict[str, Config]:
    bases = {name: get_preset(name) for name in arguments.presets}
    for path in arguments.config:
        name, config = settings.get_config_name(path), read_config_file(path)
        if bases.setdefault(name, config) != config:
            raise ValueError(f"two configs are named {name!r}, and would share a directory: rename {path}")
    if not bases:
        raise ValueError("give at least one preset or --config")
    return bases


def _create_backend(arguments: argparse.Namespace) -> sweep.Backend:
    options = {name: value for name in ("minutes", *SBATCH_FLAGS) if (value := vars(arguments)[name]) is not None}
    if not arguments.slurm:
        if options:
            raise ValueError(f"--{next(iter(options))} needs --slurm")
        return functools.partial(sweep.run_locally, workers=arguments.workers)
    minutes = options.pop("minutes", DEFAULT_MINUTES)
    return lambda jobs: sweep.run_on_slurm(jobs, arguments.out / "slurm", arguments.workers, minutes, options)


def _format_table(rows: Sequence[Row]) -> str:
    import pandas as pd  # slow to import, and --help does not need it

    rankings = [name for name in ("score_per_crash", "win_rate") if any(row[name] is not None for row in rows)]
    measures = dict.fromkeys(["seconds", "score", "return", *rankings], float)
    table = pd.DataFrame(rows, [row["run"] for row in rows], ["status", "steps", *measures]).astype(measures)
    return table.to_string(na_rep="-", float_format="{:,.2f}".format, formatters={"steps": "{:,}".format})
