"""The description of a game, and the registry of games. Importing this package does not import Numba."""

from flappy_gym.games.registry import MAX_EPISODE_STEPS, get_game, get_game_names, register_game
from flappy_gym.games.spec import GameOption, GameProperties, GameSpec, Palette, SpriteSheet, make_record_dtype

__all__ = [
    "MAX_EPISODE_STEPS",
    "GameOption",
    "GameProperties",
    "GameSpec",
    "Palette",
    "SpriteSheet",
    "get_game",
    "get_game_names",
    "make_record_dtype",
    "register_game",
]
