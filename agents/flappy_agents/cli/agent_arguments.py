"""The flags that `eval`, `watch` and `export` share: which agent plays, and in which env."""

import argparse
from typing import TYPE_CHECKING, Any

from flappy_agents.cli.env_arguments import add_env_arguments, read_env_kwargs, select_given
from flappy_agents.cli.values import parse_int
from flappy_agents.inference.paths import PRETRAINED
from flappy_agents.storage.directory import CHECKPOINTS
from flappy_gym.games import get_game_names

if TYPE_CHECKING:
    from flappy_agents.inference.actors import Actor


def add_checkpoint_arguments(parser: argparse.ArgumentParser, other_agents: str = "") -> None:
    description = f"A run directory, a checkpoint file or a bundled agent ({', '.join(PRETRAINED)}). {other_agents}"
    parser.add_argument("agent", metavar="AGENT", help=description)
    parser.add_argument("--checkpoint", choices=CHECKPOINTS, help="Which weights of a run. (default: latest)")


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser, "Or a heuristic such as planner, random, or with --allow-pickle an SB3 zip.")
    add = parser.add_argument
    add("--sampled", action="store_true", help="Sample a stochastic policy's actions. By default they are greedy.")
    add("--allow-pickle", action="store_true", help="Open an SB3 zip, which runs the code in it.")
    group = add_env_arguments(parser)
    group.description = "By default, the agent's own."
    add = group.add_argument
    add("--game", help=f"A heuristic's game: {', '.join(get_game_names())}. By default, the first.")
    add("--env-id", metavar="ID", help="An SB3 zip's env, such as FlappyBirdPixels-v0.")
    add("--preprocess", metavar="STEPS", help="The preprocessing that an SB3 zip was trained with.")
    add("--frame-skip", type=parse_int, metavar="N", help="Ticks in a step.")


def load_actor(arguments: argparse.Namespace) -> tuple[Actor, dict[str, Any]]:
    """Return the actor, and the env kwargs that flags override."""
    from flappy_agents.inference.actors import ScriptedActor
    from flappy_agents.inference.loading import get_game_name, resolve_actor

    actor = resolve_actor(
        arguments.agent, **select_given(arguments, "checkpoint", "env_id", "game", "allow_pickle")
    )
    model_flags = [name for name in ("checkpoint", "sampled", "preprocess") if getattr(arguments, name)]
    if model_flags and isinstance(actor, ScriptedActor):
        raise ValueError(f"--{model_flags[0]} is for a trained agent, not for {arguments.agent}")
    if not actor.env_id:
        raise ValueError(
            f"{arguments.agent} does not store its env: pass --env-id, and its --preprocess and --frame-skip"
        )
    env_kwargs = read_env_kwargs(arguments, get_game_name(actor.env_id))
    return actor, env_kwargs | select_given(arguments, "preprocess", "frame_skip")
