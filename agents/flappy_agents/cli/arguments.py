"""The flags that several commands share: which agent plays, and in which env."""

import argparse
import contextlib
from typing import Any

from flappy_agents.cli.values import parse_int, parse_pairs
from flappy_agents.config.courses import parse_range
from flappy_agents.inference.paths import PRETRAINED
from flappy_gym.games import get_game, get_game_names
from flappy_gym.games.spec import THEMES

_OPTION_HELP = {
    "pipe_gap": "FlappyBird's opening, in pixels, or a range such as 90-150 from which each course draws one.",
    "width": "Pixelcopter's screen width.",
    "height": "Pixelcopter's screen height.",
    "fps": "Pixelcopter's ticks a second.",
}


def add_env_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("env")
    group.add_argument("--engine", help="native (the default), or ple for real PLE.")
    group.add_argument("--theme", choices=THEMES, help="FlappyBird's colors.")
    for name, description in _OPTION_HELP.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar="N", help=description)
    description = "For a plugin's game."
    group.add_argument("--game-options", nargs="+", action="extend", metavar="NAME=VALUE", help=description)
    return group


def read_env_kwargs(arguments: argparse.Namespace, game: str) -> dict[str, Any]:
    """Return the env kwargs that flags set. An option that `game` lacks raises ValueError."""
    flag_pairs = [f"{name}={value}" for name, value in select_given(arguments, *_OPTION_HELP).items()]
    options = parse_pairs([*(arguments.game_options or ()), *flag_pairs])
    options = {name: get_game(game).validate_option(name, _parse_option(value)) for name, value in options.items()}
    return options | select_given(arguments, "engine", "theme")


def _parse_option(value: Any) -> object:
    with contextlib.suppress(argparse.ArgumentTypeError):
        return parse_int(str(value))
    return parse_range(value)


def select_given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the values of those of the flags `names` that were given."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def add_player_arguments(parser: argparse.ArgumentParser) -> None:
    description = "Sample a stochastic policy's actions. By default they are greedy."
    parser.add_argument("--sampled", action="store_true", help=description)
    other_agents = "Or an ONNX file, a heuristic such as planner, random, or with --allow-pickle an SB3 zip."
    add_agent_arguments(parser, other_agents)


def add_agent_arguments(parser: argparse.ArgumentParser, other_agents: str) -> None:
    description = f"A run directory, a checkpoint file or a bundled agent ({', '.join(PRETRAINED)}). {other_agents}"
    add = parser.add_argument
    add("agent", metavar="AGENT", help=description)
    add("--checkpoint", metavar="NAME", help="A run's latest (the default), best, worst, initial or step-N.")
    add("--allow-pickle", action="store_true", help="Open an SB3 zip, which runs the code in it.")
    group = add_env_arguments(parser)
    group.description = "By default, the agent's own."
    add = group.add_argument
    add("--game", help=f"A heuristic's game: {', '.join(get_game_names())}. By default, the first.")
    add("--env-id", metavar="ID", help="The env of a model that stores none, such as FlappyBirdPixels-v0.")
    add("--preprocess", metavar="STEPS", help="The preprocessing that such a model was trained with.")
    add("--frame-skip", type=parse_int, metavar="N", help="Ticks in a step.")
    description = "Sticky actions: the probability that a step repeats the previous step's action."
    add("--repeat-action-probability", type=float, metavar="P", help=description)


def load_actor(arguments: argparse.Namespace) -> Any:
    """Return the `Actor` that the flags select, with their env kwargs."""
    from flappy_agents.inference.actors import ScriptedActor, get_game_name, require_env_id
    from flappy_agents.inference.loading import resolve_actor

    options = select_given(arguments, "checkpoint", "env_id", "game", "allow_pickle")
    actor = resolve_actor(arguments.agent, **options)
    model_flags = [name for name in ("checkpoint", "sampled", "preprocess") if vars(arguments).get(name)]
    if model_flags and isinstance(actor, ScriptedActor):
        raise ValueError(f"--{model_flags[0]} is for a trained agent, not for {arguments.agent}")
    require_env_id(actor)
    env_kwargs = read_env_kwargs(arguments, get_game_name(actor.env_id))
    env_kwargs |= select_given(arguments, "preprocess", "frame_skip", "repeat_action_probability")
    actor.env_kwargs = actor.env_kwargs | env_kwargs
    return actor
