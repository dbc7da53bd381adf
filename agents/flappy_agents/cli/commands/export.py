"""The `flappy-gym export` command."""

import argparse
from pathlib import Path

from flappy_agents.cli.arguments import add_agent_arguments, load_actor
from flappy_agents.inference.paths import ONNX_SUFFIX


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser, "Or with --allow-pickle an SB3 zip.")
    description = "A new .onnx, which plays without torch; .safetensors for flappy_agents.load; or .zip for SB3."
    parser.add_argument("file", type=Path, metavar="FILE", help=description)


def run_command(arguments: argparse.Namespace) -> None:
    if arguments.file.exists():
        raise FileExistsError(f"{arguments.file} already exists")

    from flappy_agents.inference.agent import Agent

    if not isinstance(agent := load_actor(arguments), Agent):
        raise ValueError(f"AGENT must be a torch network, and {arguments.agent} is a heuristic or an ONNX file")
    if agent.config and agent.env_kwargs != agent.config.env_kwargs and arguments.file.suffix != ONNX_SUFFIX:
        raise ValueError(f"{arguments.file.name} stores the env of training: only {ONNX_SUFFIX} takes env flags")
    agent.export(arguments.file)
    print(f"saved {arguments.file}, which plays gym.make({agent.env_id!r}, **{agent.env_kwargs!r})")
