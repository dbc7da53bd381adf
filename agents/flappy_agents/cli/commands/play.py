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

KEY_SYNONYMS = {"click": "space", "up": "w"}
RESTART_DELAY_SECONDS = 0.4  # after an episode, so that a late key press does not start the next


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The window shows each action's keys. Space or a click flaps, R restarts, and Escape quits."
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
        for pressed_keys, held_keys in show_frames(game.name, frames, env.ticks_per_second):
            session.handle_keys(pressed_keys, held_keys)
    print(f"best score: {session.best_score}")


class PlaySession:
    """A person's episodes. Each waits for the first press of an action's key, as does the restart after it."""

    def __init__(self, env: Any) -> None:
        from flappy_gym.rendering.window import pygame

        self._env, self.best_score = env, 0
        combinations = env.get_keys_to_action().items()
        actions = {pygame.key.name(keys[0]): action for keys, action in combinations if len(keys) == 1}
        self._actions = actions | {key: actions[other] for key, other in KEY_SYNONYMS.items() if other in actions}
        keys = [
            [key for key in self._actions if self._actions[key] == action] for action in range(env.action_space.n)
        ]
        lines = [
            f"{name}: press {', '.join(names)}" for name, names in zip(env.game.actions, keys, strict=True) if names
        ]
        self._instructions = "\n".join(lines)
        self._reset_episode()

    def _reset_episode(self) -> None:
        self.frame, self.score = self._env.reset()[0], 0
        self.caption, self._has_started = self._instructions, False
        self._ticks_since_end: int | None = None

    def handle_keys(self, pressed_keys: Sequence[str], held_keys: Sequence[str] = ()) -> None:
        """Advance by one tick, with the action of the last key pressed. A held key counts with `repeat_action`."""
        keys = [*held_keys, *pressed_keys] if self._env.game.repeat_action else pressed_keys
        actions = [self._actions[key] for key in keys if key in self._actions]
        is_pressed = any(key in self._actions for key in pressed_keys)
        if "r" in pressed_keys:
            self._reset_episode()
        elif self._ticks_since_end is not None:
            self._ticks_since_end += 1
            if is_pressed and self._ticks_since_end > RESTART_DELAY_SECONDS * self._env.ticks_per_second:
                self._reset_episode()
        elif self._has_started or actions:
            self.frame, _, terminated, _, info = self._env.step(actions[-1] if actions else 0)
            self.score, self.best_score = info["score"], max(self.best_score, info["score"])
            self.caption, self._has_started = "", True
            if terminated:
                result = "You won" if info.get("won") else f"Best {self.best_score}"
                self.caption, self._ticks_since_end = (
                    f"{result}\nPress {next(iter(self._actions))} to play again",
                    0,
                )
