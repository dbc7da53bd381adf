"""FlappyBird and Pixelcopter as Gymnasium environments. Importing this package registers them."""

import importlib
from typing import TYPE_CHECKING, NoReturn

import gymnasium

from flappy_gym.games.registry import BUILTIN_GAMES, MAX_EPISODE_STEPS, register_game

if TYPE_CHECKING:
    from flappy_gym.conformance import check_game

__all__ = ["GAMES", "MAX_EPISODE_STEPS", "check_game", "register_game"]
__version__ = "0.3.0"

GAMES = BUILTIN_GAMES  # `flappy_gym.games.get_game_names()` includes those of plugins

for _name in GAMES:
    register_game(f"flappy_gym.games.{_name.lower()}:GAME", name=_name)
    gymnasium.register(  # gym-games' ids
        f"{_name}-PLE-v0",
        entry_point="flappy_gym.ple.gym_games:GymGamesEnv",
        kwargs={"game": _name},
        # A wrapper's render() would reject the `mode` argument.
        order_enforce=False,
        disable_env_checker=True,
    )


def _reject_gym_ple_id(env_id: str, **_: object) -> NoReturn:
    raise gymnasium.error.NameNotFound(
        f"flappy-gym has no env {env_id}, which is gym-ple's id. Did you mean: `{_GYM_PLE_IDS[env_id]}`? "
        "Its action 1 flaps, where gym-ple's action 0 does."
    )


# For these, Gymnasium would suggest the id with the closest spelling, which observes the state vector.
_GYM_PLE_IDS = {"FlappyBird-v0": "FlappyBirdPixels-v0", "PixelCopter-v0": "PixelcopterPixels-v0"}
for _id in _GYM_PLE_IDS.keys() - gymnasium.registry.keys():
    gymnasium.register(_id, entry_point="flappy_gym:_reject_gym_ple_id", kwargs={"env_id": _id})


def __getattr__(name: str) -> object:
    if name == "check_game":  # its module imports Numba, which takes most of a second
        return importlib.import_module("flappy_gym.conformance").check_game
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
