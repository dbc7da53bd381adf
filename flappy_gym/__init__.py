"""FlappyBird and Pixelcopter as Gymnasium environments. Importing this package registers them."""

import importlib
from typing import TYPE_CHECKING

from flappy_gym.games import MAX_EPISODE_STEPS, register_game

if TYPE_CHECKING:
    from flappy_gym.conformance import check_game

__all__ = ["GAMES", "MAX_EPISODE_STEPS", "check_game", "register_game"]
__version__ = "0.2.0"

# The built-in games. `flappy_gym.games.get_game_names()` includes those of plugins.
GAMES = ("FlappyBird", "Pixelcopter")

for _name in GAMES:
    register_game(f"flappy_gym.games.{_name.lower()}:GAME", name=_name)


def __getattr__(name: str) -> object:
    if name == "check_game":  # its module imports Numba, which takes most of a second
        return importlib.import_module("flappy_gym.conformance").check_game
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
