"""The description of a game, and the registry of games. Importing this package does not import Numba."""

from flappy_gym.games.registry import get_game, get_game_names
from flappy_gym.games.spec import GameOption, GameProperties, GameSpec, Palette, SpriteSheet, make_record_dtype

__all__ = [
    "GameOption",
    "GameProperties",
    "GameSpec",
    "Palette",
    "SpriteSheet",
    "get_game",
    "get_game_names",
    "make_record_dtype",
]
