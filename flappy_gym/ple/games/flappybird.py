"""PLE's `FlappyBird` class."""

import numpy as np

from flappy_gym.games import flappybird
from flappy_gym.games.flappybird.dynamics import BIRD_HEIGHT, GROUND_Y, HEIGHT, TOUCHING_X
from flappy_gym.games.rules import observe, tick
from flappy_gym.ple.games.base import Game


class FlappyBird(Game):
    """PLE's FlappyBird.

    Args:
        width: Must be 288.
        height: Must be 512.
        pipe_gap: The opening between the pipes, from 1 to 323 pixels.
        theme: "varied" for random colors in each episode, as in PLE; "fixed"; or "black" for a black background.

    Raises:
        ValueError: If an argument is out of range.
    """

    allowed_fps = 30
    _spec = flappybird.GAME

    def __init__(self, width: int = 288, height: int = 512, pipe_gap: int = 100, *, theme: str = "varied") -> None:
        super().__init__(theme, width=width, height=height, pipe_gap=pipe_gap)

    @property
    def pipe_gap(self) -> int:
        """The opening between the pipes. An assigned value holds from the next episode."""
        return self._options["pipe_gap"]

    @pipe_gap.setter
    def pipe_gap(self, value: int) -> None:
        self._set_option("pipe_gap", value)

    @property
    def game_tick(self) -> int:
        """The number of ticks in the current episode."""
        return int(self._records["ticks"][0])

    def init(self) -> None:
        self._records["pipe_gap"] = self.pipe_gap
        super().init()

    def getGameState(self) -> dict[str, float]:
        y, velocity, distance, top, bottom, next_distance, next_top, next_bottom = self._state.tolist()
        return {
            "player_y": y,
            "player_vel": velocity,
            "next_pipe_dist_to_player": distance,
            "next_pipe_top_y": int(top),
            "next_pipe_bottom_y": int(bottom),
            "next_next_pipe_dist_to_player": next_distance,
            "next_next_pipe_top_y": int(next_top),
            "next_next_pipe_bottom_y": int(next_bottom),
        }

    @staticmethod
    def _tick(records: np.ndarray, action: bool, state: np.ndarray) -> tuple[int, int]:
        s = records[0]
        y, top = s["y"], s["top"][0]
        collision_count = int(y <= 0) + int(y >= GROUND_Y - BIRD_HEIGHT)
        if s["x"][0] < TOUCHING_X and -BIRD_HEIGHT // 2 < y < HEIGHT + BIRD_HEIGHT // 2:
            collision_count += int(y <= top) + int(y + BIRD_HEIGHT > top + s["pipe_gap"])
        positive_count = tick(s, int(action))
        observe(s, state)
        return positive_count, collision_count
