"""The `flappy-gym watch` command."""

import argparse
import contextlib
import itertools
from pathlib import Path

from flappy_agents.cli.agent_arguments import add_agent_arguments, load_actor
from flappy_agents.cli.display import open_window, require_display
from flappy_agents.cli.env_arguments import select_given
from flappy_agents.cli.values import parse_int
from flappy_gym.validation import validate_float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--save", type=Path, metavar="FILE", help="Write a new .gif or .mp4, and open no window.")
    add("--seconds", type=float, help="By default 20 for a file, and until Escape for a window. A GIF can last 60.")
    add("--course", type=parse_int, metavar="N", help="The first course. By default, the first unseen one.")
    add("--advice", metavar="HEURISTIC", help="Show this heuristic's advice beside the action played.")
    add("--saliency", action="store_true", help="Highlight the pixels that affect the agent's output.")
    add("--scale", type=parse_int, metavar="N", help="Enlarge the screen. By default, up to 512 pixels.")
    add_agent_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    if not arguments.save:
        require_display("use --save FILE")
    actor, env_kwargs = load_actor(arguments)
    actor.env_kwargs = actor.env_kwargs | env_kwargs
    options = select_given(arguments, "course", "advice", "saliency", "scale")
    options["deterministic"] = not arguments.sampled

    from flappy_agents.video import frames, recording

    if arguments.save:
        recording.record_video(actor, arguments.save, **select_given(arguments, "seconds"), **options)
        print(f"saved {arguments.save}")
        return
    seconds = recording.MAX_SECONDS if arguments.seconds is None else arguments.seconds
    validate_float("seconds", seconds, recording.MIN_SECONDS, recording.MAX_SECONDS)
    fps = frames.get_tick_rate(actor)
    with contextlib.closing(frames.generate_frames(actor, **options)) as generator:
        first_frame = next(generator)
        with open_window(f"flappy-gym: {arguments.agent}", first_frame.shape, fps) as show_frame:
            for frame in itertools.islice(itertools.chain([first_frame], generator), round(seconds * fps)):
                if show_frame(frame) is None:
                    break
