"""The `flappy-gym play` command."""

import argparse
import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import gymnasium

from flappy_agents.cli.arguments import add_env_arguments, read_env_kwargs
from flappy_agents.cli.display import require_display, show_frames
from flappy_agents.cli.values import parse_int
from flappy_agents.config.base import Config, parse_game_name
from flappy_agents.video.overlay import draw_overlay
from flappy_gym.games import get_game, get_game_names

FLAP_KEYS = {"space", "click", "up", "w"}
RESTART_DELAY_SECONDS = 0.4  # after a crash, so that a late flap does not start the next episode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Space or a click flaps, R restarts, and Escape quits."
    description = f"One of {', '.join(get_game_names())}. (default: %(default)s)"
    parser.add_argument("game", nargs="?", default=Config.game, metavar="GAME", help=description)
    add_env_arguments(parser).add_argument("--course", type=parse_int, metavar="N", help="Play only this course.")


def run_command(arguments: argparse.Namespace) -> None:
    game = get_game(parse_game_name(arguments.game))
    if not game.build_draw_list:
        raise ValueError(f"{game.name} draws no frames: its GameSpec has no build_draw_list")
    env_kwargs = read_env_kwargs(arguments, game.name)
    if "varied" in game.themes:
        env_kwargs.setdefault("theme", "varied")
    env: Any = gymnasium.make(f"{game.name}Pixels-v0", course=arguments.course, **env_kwargs).unwrapped
    require_display("play needs a screen")

    session = PlaySession(env)
    frames = (draw_overlay(session.frame, session.score, session.caption) for _ in itertools.count())
    with contextlib.closing(env):
        for keys in show_frames(game.name, frames, env.ticks_per_second):
            session.handle_keys(keys)
    print(f"best score: {session.best_score}")


class PlaySession:
    """A person's episodes. Each waits for a first flap, and after a crash a flap starts the next."""

    def __init__(self, env: Any) -> None:
        self._env, self.best_score = env, 0
        self._reset_episode()

    def _reset_episode(self) -> None:
        self.frame, self.score = self._env.reset()[0], 0
        self._has_started = False
        self._ticks_since_crash: int | None = None

    @property
    def caption(self) -> str:
        if self._ticks_since_crash is not None:
            return f"Best {self.best_score}\nSpace or click to play again"
        return "" if self._has_started else "Space or click to flap"

    def handle_keys(self, keys: Sequence[str]) -> None:
        """Advance by one tick."""
        has_flapped = not FLAP_KEYS.isdisjoint(keys)
        if "r" in keys:
            self._reset_episode()
        elif self._ticks_since_crash is not None:
            self._ticks_since_crash += 1
            if has_flapped and self._ticks_since_crash > RESTART_DELAY_SECONDS * self._env.ticks_per_second:
                self._reset_episode()
        elif self._has_started or has_flapped:
            self.frame, _, terminated, _, info = self._env.step(int(has_flapped))
            self.score, self.best_score = info["score"], max(self.best_score, info["score"])
            self._has_started, self._ticks_since_crash = True, 0 if terminated else None
