"""The `PLE` class. Its method names are PLE's."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flappy_gym import validation
from flappy_gym.ple.games import Game

if TYPE_CHECKING:
    from flappy_gym.rendering.window import Window

MAX_REFRESH_RATE = 60  # an unthrottled game skips the frames that a monitor would not show
MAX_REPEAT_COUNT = 1000


class PLE:
    """Runs a game through the interface of the PyGame Learning Environment (Tasfi, 2016).

    Each argument except `reward_values` is also an attribute of the same name.

    Args:
        game: A `FlappyBird` or a `Pixelcopter` from `flappy_gym.ple`.
        fps: The tick rate: 30 for FlappyBird, and from 15 to 150 for Pixelcopter, whose physics depend on it.
        frame_skip: How many times `act` repeats its action, from 1 to 1000.
        num_steps: The ticks after each key press, from 1 to 1000. They all run, even after a collision.
        reward_values: Overrides for "positive" (1), "tick" (0), "loss" (-5), "negative" and "win". Neither game
            pays the last two.
        force_fps: True to run unthrottled, and False to run in real time.
        display_screen: Whether to show the game in a window, which needs pygame.
        add_noop_action: Whether `getActionSet` lists None.
        state_preprocessor: A function that `getGameState` applies to the state dict.
        rng: The generator of the courses, or a seed for it.

    Raises:
        TypeError: If `game` is not from this package.
        ValueError: If an argument is out of range.

    >>> from flappy_gym.ple import PLE, Pixelcopter
    >>> player = PLE(Pixelcopter(width=200, height=200), reward_values={"tick": 0.5})
    >>> player.getActionSet(), player.act(119), player.getScreenRGB().shape
    ([119, None], 0.5, (200, 200, 3))
    """

    def __init__(
        self,
        game: Game,
        fps: float = 30,
        frame_skip: int = 1,
        num_steps: int = 1,
        reward_values: Mapping[str, float] | None = None,
        force_fps: bool = True,
        display_screen: bool = False,
        add_noop_action: bool = True,
        state_preprocessor: Callable[[dict[str, float]], Any] | None = None,
        rng: np.random.RandomState | int | Sequence[int] | None = 24,
    ) -> None:
        if not isinstance(game, Game):
            raise TypeError(f"game must be a FlappyBird or a Pixelcopter from flappy_gym.ple, not {game!r}")
        self.game = game
        self.fps = fps
        self.frame_skip = validation.validate_int("frame_skip", frame_skip, 1, MAX_REPEAT_COUNT)
        self.num_steps = validation.validate_int("num_steps", num_steps, 1, MAX_REPEAT_COUNT)
        self.force_fps = force_fps
        self.display_screen = display_screen
        self.add_noop_action = add_noop_action
        self.state_preprocessor = state_preprocessor
        self.rng = rng if isinstance(rng, np.random.RandomState) else np.random.RandomState(rng)
        self.NOOP = None
        self.last_action: Any = []  # as in PLE: the last key code or None, and [] at the start of an episode
        self.action: list[int] = []  # PLE never fills it
        self.frame_count = 0
        self.previous_score = 0.0
        self._display = Display()
        self._is_key_pressed = False  # by the user, in the window
        game.adjustRewards(reward_values or {})
        game.setRNG(self.rng)
        self.init()
        self.state_dim = None if state_preprocessor is None else np.shape(self.getGameState())

    @property
    def fps(self) -> float:
        """The tick rate. An assigned value holds from the next tick."""
        return self.game._options["fps"]

    @fps.setter
    def fps(self, value: float) -> None:
        self.game._set_option("fps", int(value) if isinstance(value, float) and value.is_integer() else value)

    def init(self) -> None:
        """Start an episode, and open the window if `display_screen` is set."""
        self.game.init()
        if self.display_screen:
            self._display.show(self.game)

    def reset_game(self) -> None:
        """Start an episode."""
        self.last_action, self.action, self.previous_score = [], [], 0.0
        self.game.reset()

    def act(self, action: int | None) -> float:
        """Apply `action` `frame_skip` times, or until the episode terminates.

        Args:
            action: 119 to flap. Any other value is the no-op.

        Returns:
            The sum of the rewards, or 0.0 if the episode had already terminated.
        """
        if self.frame_skip == 1:
            return self._act_once(action)
        return sum(self._act_once(action) for _ in range(self.frame_skip))

    def getActionSet(self) -> list[int | None]:
        """Return [119, None], or [119] without `add_noop_action`."""
        return [*self.game.getActions(), *[self.NOOP] * bool(self.add_noop_action)]

    def getFrameNumber(self) -> int:
        """Return the number of ticks over all episodes."""
        return self.frame_count

    def game_over(self) -> bool:
        """Return whether the episode has terminated."""
        return self.game.game_over()

    def score(self) -> float:
        """Return the return of the current episode, the loss included."""
        return self.game.getScore()

    def lives(self) -> int:
        """Return 1 minus the number of collisions in this episode."""
        return self.game.lives

    def getGameState(self) -> Any:
        """Return the state dict, or what `state_preprocessor` returns for it."""
        state = self.game.getGameState()
        return state if self.state_preprocessor is None else self.state_preprocessor(state)

    def getGameStateDims(self) -> tuple[int, ...] | None:
        """Return the shape of the preprocessed state, or None without a `state_preprocessor`."""
        return self.state_dim

    def getScreenDims(self) -> tuple[int, int]:
        """Return (width, height)."""
        return self.game.getScreenDims()

    def getScreenRGB(self) -> np.ndarray:
        """Draw the current frame, as uint8 of shape (width, height, 3)."""
        return self.game.getScreenRGB()

    def getScreenGrayscale(self) -> np.ndarray:
        """Draw the current frame's luminance, as uint8 of shape (width, height)."""
        return self.game._render(is_transposed=True, is_gray=True)

    def saveScreen(self, filename: str | os.PathLike[str]) -> None:
        """Save the result of `getScreenRGB` with Pillow. As in PLE, the image is therefore transposed."""
        try:
            from PIL import Image
        except ModuleNotFoundError:
            raise ModuleNotFoundError("saveScreen needs Pillow: pip install pillow", name="PIL") from None
        Image.fromarray(self.getScreenRGB()).save(filename)

    def _act_once(self, action: int | None) -> float:
        game = self.game
        if game.game_over():
            return 0.0
        flap, rewards = bool(action == game.actions["up"]), game.rewards
        self.last_action = action if flap else None
        # The return accumulates in PLE's order, so that each reward has PLE's rounding error too.
        for _ in range(self.num_steps):
            flap |= self._is_key_pressed
            positive_count, collision_count = game._tick_kernel(game._records, flap, game._state)
            flap = False
            game.score += rewards["tick"]
            while positive_count:
                game.score += rewards["positive"]
                positive_count -= 1
            game.lives -= collision_count
            if game.lives <= 0:
                game.score += rewards["loss"]
            if not self.force_fps:
                self._display.wait_for_tick(self.fps)
            self._is_key_pressed = self._display.show(game) if self.display_screen else False
        self.frame_count += self.num_steps
        reward, self.previous_score = game.score - self.previous_score, game.score
        return reward


class Display:
    """The real-time pacing of a `PLE`, and its window, which opens on first use."""

    def __init__(self) -> None:
        self._window: Window | None = None
        self._next_tick_time = self._next_refresh_time = 0.0

    def wait_for_tick(self, fps: float) -> None:
        now = time.perf_counter()
        self._next_tick_time = max(self._next_tick_time + 1 / fps, now)
        time.sleep(self._next_tick_time - now)
        self._next_refresh_time = 0.0

    def show(self, game: Game) -> bool:
        """Show the current frame, and return whether the user has pressed the flap key.

        Raises:
            SystemExit: If the user has closed the window, as in PLE.
        """
        if (window := self._window) is None:
            from flappy_gym.rendering.window import Window, pygame

            window = self._window = Window(type(game).__name__, (game.height, game.width), fps=0)
            if window.is_open and pygame.display.get_surface() is None:
                pygame.display.set_mode((1, 1), pygame.HIDDEN)  # or a script's pygame.display.update() would raise
        if not window.is_open or time.perf_counter() < self._next_refresh_time:
            return False
        keys = window.show(game._render(is_transposed=False))
        self._next_refresh_time = time.perf_counter() + 1 / MAX_REFRESH_RATE
        if not window.is_open:
            raise SystemExit
        return "w" in keys

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __reduce__(self) -> tuple[type[Display], tuple[()]]:
        return Display, ()
