"""PLE's `Pixelcopter` class."""

import numpy as np

from flappy_gym.games import pixelcopter
from flappy_gym.games.rules import observe, tick
from flappy_gym.ple.games.base import Game


class Pixelcopter(Game):
    """PLE's Pixelcopter.

    Args:
        width: The screen's width, from 48 to 800 pixels.
        height: Its height, in the same range.

    Raises:
        ValueError: If an argument is out of range.
    """

    _spec = pixelcopter.GAME

    def __init__(self, width: int = 48, height: int = 48) -> None:
        super().__init__("fixed", width=width, height=height)

    def getGameState(self) -> dict[str, float]:
        y, velocity, ceiling_distance, floor_distance, distance, top, bottom = self._state.tolist()
        return {
            "player_y": y,
            "player_vel": velocity,
            "player_dist_to_ceil": ceiling_distance,
            "player_dist_to_floor": floor_distance,
            "next_gate_dist_to_player": distance,
            "next_gate_block_top": int(top),
            "next_gate_block_bottom": int(bottom),
        }

    def _set_option(self, name: str, value: object) -> None:
        super()._set_option(name, value)
        self._records[name] = self._options[name]

    @staticmethod
    def _tick(records: np.ndarray, action: bool, state: np.ndarray) -> tuple[int, int]:
        s = records[0]
        positive_count = tick(s, int(action))
        observe(s, state)
        return positive_count, pixelcopter.dynamics.count_collisions(s) if s["dead"] else 0
