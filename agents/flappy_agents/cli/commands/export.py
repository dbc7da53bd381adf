"""The `flappy-gym export` command."""

import argparse
from pathlib import Path

from flappy_agents.cli.arguments import add_checkpoint_arguments
from flappy_agents.inference.paths import resolve_checkpoint_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    description = "A new .safetensors for flappy_agents.load, or a new .zip for SB3's load."
    parser.add_argument("file", type=Path, metavar="FILE", help=description)


def run_command(arguments: argparse.Namespace) -> None:
    if arguments.file.exists():
        raise FileExistsError(f"{arguments.file} already exists")
    path = resolve_checkpoint_path(arguments.agent, arguments.checkpoint or "latest")

    from flappy_agents.inference.agent import load

    agent = load(path)
    agent.export(arguments.file)
    print(f"saved {arguments.file}, which plays gym.make({agent.env_id!r}, **{agent.env_kwargs!r})")
