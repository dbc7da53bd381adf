"""The `flappy-gym eval` command."""

import argparse
import json

from flappy_agents.cli.arguments import add_player_arguments, load_actor, select_given
from flappy_agents.cli.values import parse_int
from flappy_agents.progress import open_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--games", type=parse_int, metavar="N", help="Episodes. (default: 100, or one for each course of --course)")
    add("--max-ticks", type=parse_int, metavar="N", help="Episodes are truncated here. (default: 100000)")
    add("--json", action="store_true", help="Print JSON, with every episode's result.")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--first-course", type=parse_int, metavar="N", help="The lowest unseen course. (default: 0)")
    add("--course", metavar="SET", help="Play these, such as 0-199 or 3,5,10-12, or the agent's own: 'training'.")
    add_player_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    actor = load_actor(arguments)
    options = select_given(arguments, "games", "max_ticks", "first_course", "course")
    if arguments.course == "training":
        if not actor.training_courses.sets:
            raise ValueError(f"--course training: {arguments.agent} was not trained with --course")
        options["course"] = ",".join(map(str, actor.training_courses.sets))

    from flappy_agents.inference.evaluation import evaluate
    from flappy_agents.inference.statistics import format_evaluation

    with open_progress_bar(transient=True) as show_progress:
        options["on_progress"] = lambda fraction: show_progress(fraction, arguments.agent)
        summary = evaluate(actor, deterministic=not arguments.sampled, **options).summary()
    print(json.dumps(summary) if arguments.json else format_evaluation(summary))
