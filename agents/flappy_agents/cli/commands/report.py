"""The `flappy-gym report` command."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directories", type=Path, nargs="+", metavar="DIR", help="Runs, finished or not, or directories of them.")
    add("--out", type=Path, metavar="DIR", help="The output directory. (default: report/ in the first DIR)")


def run_command(arguments: argparse.Namespace) -> None:
    from flappy_agents.report import write_report

    print(f"wrote {write_report(arguments.directories, arguments.out or arguments.directories[0] / 'report')}")
