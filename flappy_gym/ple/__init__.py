"""A drop-in replacement for PLE's `PLE`, `FlappyBird` and `Pixelcopter`, on the native rules.

Importing this package also registers gym-games' ids, `FlappyBird-PLE-v0` and `Pixelcopter-PLE-v0`.
"""

import gymnasium

from flappy_gym.ple.environment import PLE
from flappy_gym.ple.games import FlappyBird, Pixelcopter

__all__ = ["PLE", "FlappyBird", "Pixelcopter"]

for _game in (FlappyBird, Pixelcopter):
    gymnasium.register(
        f"{_game.__name__}-PLE-v0",
        entry_point="flappy_gym.ple.gym_games:GymGamesEnv",
        kwargs={"game": _game.__name__},
        # A wrapper's render() would reject the `mode` argument.
        order_enforce=False,
        disable_env_checker=True,
    )
