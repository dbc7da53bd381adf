"""The `flappy-gym watch` command."""

import argparse
import contextlib
import itertools
from pathlib import Path

from flappy_agents import video
from flappy_agents.cli.arguments import add_player_arguments, load_actor, select_given
from flappy_agents.cli.display import require_display, show_frames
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
    add_player_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    if not arguments.save:
        require_display("use --save FILE")
    elif arguments.save.exists():
        raise FileExistsError(f"{arguments.save} already exists")
    actor = load_actor(arguments)
    options = select_given(arguments, "course", "advice", "saliency", "scale")
    options["deterministic"] = not arguments.sampled
    if arguments.save:
        video.record_video(actor, arguments.save, **select_given(arguments, "seconds"), **options)
        print(f"saved {arguments.save}")
        return
    from flappy_agents.video import frames  # imports Numba, which --help does not need

    seconds = video.MAX_SECONDS if arguments.seconds is None else arguments.seconds
    validate_float("seconds", seconds, video.MIN_SECONDS, video.MAX_SECONDS)
    fps = frames.get_tick_rate(actor)
    frame_count = max(round(seconds * fps), 1)
    with contextlib.closing(frames.generate_frames(actor, **options)) as generator:
        for _ in show_frames(f"flappy-gym: {arguments.agent}", itertools.islice(generator, frame_count), fps):
            pass
