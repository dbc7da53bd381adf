"""The base class of the game objects that `PLE` takes. Its method names are PLE's."""

import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, ValuesView
from typing import Any, ClassVar

import numba
import numpy as np

from flappy_gym import validation
from flappy_gym.engines.episode import encode_course_set, reset_env
from flappy_gym.engines.native import create_records
from flappy_gym.games import GameSpec
from flappy_gym.games.rules import get_kernel, observe
from flappy_gym.games.spec import THEMES
from flappy_gym.kernels.random import FIRST_TRAINING_COURSE
from flappy_gym.preprocess import Grayscale
from flappy_gym.rendering.renderer import Renderer
from flappy_gym.rendering.view import View

FLAP_KEY = 119  # pygame.K_w

_COURSE_SET = encode_course_set(None)  # unused, since each reset names its course
_INDICES = np.zeros(1, np.int64)


class Game(ABC):
    """One episode at a time of one game.

    Attributes:
        score: The return of the current episode.
        lives: 1 at the start. Each collision subtracts one.
        rewards: The value of each of PLE's five rewards.
        rng: Each episode's course is sampled from it.
    """

    NOOP = 1073741930  # pygame.K_F15
    allowed_fps: ClassVar[int | None] = None
    _spec: ClassVar[GameSpec]
    # Takes an array of one record, the action and the state vector. Counts positive rewards and collisions.
    _tick: ClassVar[Callable[..., tuple[int, int]]]

    def __init__(self, theme: str, **options: int) -> None:
        self._options = self._spec.resolve_options(options)
        self._theme = validation.validate_choice("theme", theme, self._spec.themes)
        self._records = create_records(self._spec, self._options, 1)
        self._state = np.empty(len(self._spec.state_names))
        self._reset_kernel, self._tick_kernel = _load_kernels(type(self))
        self._reset_kernel(self._records, FIRST_TRAINING_COURSE, self._state)
        self.actions = {"up": FLAP_KEY}
        self.rewards = {"positive": 1.0, "negative": -1.0, "tick": 0.0, "loss": -5.0, "win": 5.0}
        self.rng: np.random.RandomState | None = None
        self.score, self.lives = 0.0, 1

    @property
    def width(self) -> int:
        return self._options["width"]

    @property
    def height(self) -> int:
        return self._options["height"]

    @property
    def screen_dim(self) -> tuple[int, int]:
        return self.width, self.height

    def init(self) -> None:
        """Start an episode on a course sampled from `rng`."""
        if self.rng is None:
            self.rng = np.random.RandomState()
        course = FIRST_TRAINING_COURSE + int(self.rng.random_sample() * 2**53)
        self._reset_kernel(self._records, course, self._state)
        self.score, self.lives = 0.0, 1

    def reset(self) -> None:
        """Start an episode, as `init` does."""
        self.init()

    def setRNG(self, rng: np.random.RandomState) -> None:
        """Set `rng`, unless it is already set."""
        if self.rng is None:
            self.rng = rng

    def adjustRewards(self, rewards: Mapping[str, float]) -> None:
        """Update `rewards`. An unknown key is ignored as in PLE, with a warning."""
        if unknown := [name for name in rewards if name not in self.rewards]:
            warnings.warn(f"rewards {unknown} have no effect: the rewards are {list(self.rewards)}", stacklevel=2)
        known = rewards.keys() & self.rewards.keys()
        self.rewards.update({name: validation.validate_float(f"reward {name!r}", rewards[name]) for name in known})

    def getActions(self) -> ValuesView[int]:
        """Return the key codes that the game responds to."""
        return self.actions.values()

    def getScore(self) -> float:
        """Return the return of the current episode, the loss included."""
        return self.score

    def game_over(self) -> bool:
        """Return whether the episode has terminated."""
        return self.lives <= 0

    def getScreenDims(self) -> tuple[int, int]:
        """Return (width, height)."""
        return self.screen_dim

    def getScreenRGB(self) -> np.ndarray:
        """Draw the current frame, as uint8 of shape (width, height, 3)."""
        return self._render(is_transposed=True)

    @abstractmethod
    def getGameState(self) -> dict[str, float]:
        """Return the state, with PLE's keys in PLE's order."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_reset_kernel", "_tick_kernel")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_kernel, self._tick_kernel = _load_kernels(type(self))

    def _render(self, is_transposed: bool, is_gray: bool = False) -> np.ndarray:
        renderer, view = _get_renderer(self._spec, self.screen_dim, self._theme, is_transposed, is_gray)
        return renderer.render(self._records, _INDICES, view)[0]

    def _set_option(self, name: str, value: object) -> None:
        self._options = self._spec.resolve_options(self._options | {name: value})


@functools.lru_cache(maxsize=16)
def _get_renderer(
    game: GameSpec, size: tuple[int, int], theme: str, is_transposed: bool, is_gray: bool
) -> tuple[Renderer, View]:
    width, height = size
    renderer = Renderer(game, game.get_properties({"width": width, "height": height}), THEMES.index(theme))
    return renderer, View(range(height), range(width), Grayscale() if is_gray else None, None, is_transposed)


def _reset(records: np.ndarray, course: int, state: np.ndarray) -> None:
    reset_env(records[0], course, _COURSE_SET)
    observe(records[0], state)


@functools.cache
def _load_kernels(game_class: type[Game]) -> tuple[Callable[..., Any], ...]:
    """Return the compiled reset and tick. They do not check the types of their arguments."""
    records, state = numba.from_dtype(game_class._spec.record)[::1], numba.float64[::1]

    def load(function: Callable[..., Any], argument_type: numba.types.Type) -> Callable[..., Any]:
        kernel: Any = get_kernel(function, game_class._spec)
        # Calling the entry point skips Numba's dispatch, which takes longer than a tick.
        return kernel if numba.config.DISABLE_JIT else kernel.compile((records, argument_type, state))

    return load(_reset, numba.int64), load(game_class._tick, numba.boolean)
