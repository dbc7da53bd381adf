"""The env behind `FlappyBird-PLE-v0` and `Pixelcopter-PLE-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from flappy_gym import validation
from flappy_gym.ple.games import FlappyBird, Game, Pixelcopter
from flappy_gym.ple.ple import PLE
from flappy_gym.serialization import SpecAttribute

_GAME_CLASSES: dict[str, type[Game]] = {"FlappyBird": FlappyBird, "Pixelcopter": Pixelcopter}
_RENDER_MODES = ["human", "rgb_array"]


class GymGamesEnv(SpecAttribute, gymnasium.Env[np.ndarray, Any]):
    """The env of github.com/qlan3/gym-games: a float32 state vector, no step limit, and **action 0 flaps**.

    Args:
        game: "FlappyBird" or "Pixelcopter".
        display: The same as `render_mode="human"`.
        normalize: Must be False. It has no effect in gym-games.
        fps: The tick rate, as in `PLE`.
        render_mode: "human" to play in a window in real time. Otherwise `render` returns the frame.
        **game_kwargs: The arguments of the game's class, such as `width` and `pipe_gap`.

    Attributes:
        game: The game object.
        gameOb: The `PLE` that runs it.
    """

    metadata = {"render_modes": _RENDER_MODES, "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        *,
        display: bool = False,
        normalize: bool = False,
        fps: int = 30,
        render_mode: str | None = None,
        **game_kwargs: Any,
    ) -> None:
        if normalize:
            raise ValueError("normalize=True has no effect: use gymnasium.wrappers.NormalizeObservation")
        validation.validate_choice("render_mode", render_mode, (None, *_RENDER_MODES))
        self.render_mode = render_mode or ("human" if display else None)
        has_window = display or render_mode == "human"
        self.game = _GAME_CLASSES[validation.validate_choice("game", game, _GAME_CLASSES)](**game_kwargs)
        self.gameOb = PLE(self.game, fps, force_fps=not has_window, display_screen=has_window)
        self.metadata = self.metadata | {"render_fps": self.gameOb.fps}
        self.action_set = self.gameOb.getActionSet()
        self.action_space = Discrete(len(self.action_set))
        vars(self.action_space)["n"] = len(self.action_set)  # an int as in Gym, since scripts write it to JSON
        # Unbounded as in gym-games, because SB3 loads a model only into an env with an equal space.
        self.observation_space = Box(-np.inf, np.inf, self._observe().shape, np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise ValueError(f"this env has no reset options, but got {options!r}")
        super().reset(seed=seed)
        self.gameOb.rng.seed(self.np_random.integers(2**32, size=2))
        self.gameOb.reset_game()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self.gameOb.act(self.action_set[validation.validate_action(action)])
        return self._observe(), reward, self.gameOb.game_over(), False, {}

    def render(self, mode: str | None = None) -> Any:
        """Return the frame as uint8 of shape (height, width, 3), or show it if the mode is "human".

        Args:
            mode: Overrides `render_mode`, as in Gym before 0.26.
        """
        if validation.validate_choice("mode", mode or self.render_mode, (None, *_RENDER_MODES)) == "human":
            self.gameOb._display.show(self.game)
            return None
        return self.game._render(is_transposed=False)

    def close(self) -> None:
        self.gameOb._display.close()

    def _observe(self) -> np.ndarray:
        return self.game._state.astype(np.float32)
