"""Real PLE as an engine. Each game has its own course and surface, and uses no display or event queue."""

import contextlib
import functools
import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from flappy_gym.engines.episode import compute_reward
from flappy_gym.engines.native import Engine, EngineConfig, StepResult
from flappy_gym.games import GameSpec, get_game
from flappy_gym.games.flappybird.dynamics import GROUND_ROW, TOP_STREAM
from flappy_gym.games.flappybird.scene import choose_colors
from flappy_gym.games.pixelcopter.dynamics import BLOCK_X_STREAM, BLOCK_Y_STREAM, FREQUENCY_STREAM, PHASE_STREAM
from flappy_gym.games.spec import THEMES
from flappy_gym.kernels.random import uniform
from flappy_gym.rendering.view import View

INSTALL_HINT = (
    "Clone https://github.com/ntasfi/PyGame-Learning-Environment and run 'pip install -e' on the clone: "
    "a plain pip install leaves out its images. It also needs flappy-gym's [window] extra"
)

try:
    with contextlib.redirect_stdout(io.StringIO()):  # pygame prints a banner, and PLE a notice about Doom
        import pygame
        from ple.games import FlappyBird, Pixelcopter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"engine='ple' needs PLE ({error}). {INSTALL_HINT}", name="ple") from None


class PleEngine(Engine):
    """An engine in which PLE determines every state, reward, score, termination and frame.

    The native rules take the same actions. They draw the courses, count the steps, and maintain the records.
    """

    extra_bytes_per_env = 1_200_000  # FlappyBird's screen and pipes

    def __init__(self, game: GameSpec, config: EngineConfig, num_envs: int) -> None:
        if game.name not in GAME_ADAPTERS or game is not get_game(game.name):
            raise ValueError(f"engine='ple' supports {' and '.join(GAME_ADAPTERS)}, not the custom {game.name}")
        super().__init__(game, config, num_envs)
        self._adapters = [GAME_ADAPTERS[game.name](self._get_options(0), config.theme) for _ in range(num_envs)]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_adapters": self._adapters}

    def reset(self, indices: np.ndarray, overrides: Mapping[str, np.ndarray] | None = None) -> None:
        super().reset(indices, overrides)
        for index in indices:
            self._reset_adapter(index)

    def step(self, indices: np.ndarray, actions: np.ndarray, autoreset: bool) -> StepResult:
        result = super().step(indices, actions, autoreset)
        for i, index in enumerate(indices):
            if result.restarted[i]:
                self._reset_adapter(index)
            else:
                result.rewards[i], result.terminated[i], result.scores[i] = self._step_adapter(index, actions[i])
        self.records["playing"][indices] = ~(result.terminated | result.truncated)
        return result._replace(states=self.get_states(indices))

    def step_one(self, action: int, state: np.ndarray) -> tuple[float, bool, int, int]:
        *_, course = super().step_one(action, state)
        reward, terminated, score = self._step_adapter(0, action)
        state[:] = self.get_states(np.zeros(1, np.int64))[0]
        return reward, terminated, score, course

    def get_states(self, indices: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        states = super().get_states(indices, dtype)
        for i, index in enumerate(indices):
            # PLE raises if the copter crashed far off the screen. The native state then stays.
            with contextlib.suppress(IndexError):
                states[i] = list(self._adapters[index].game.getGameState().values())
        return states

    def render(self, indices: np.ndarray, view: View) -> np.ndarray:
        return np.concatenate([view(self._adapters[index].get_frame()[None]) for index in indices])

    def _reset_adapter(self, index: int) -> None:
        self._adapters[index].reset(int(self.courses[index]), self._get_options(index))

    def _get_options(self, index: int) -> dict[str, int]:
        drawn_options = {name: int(self.records[index][name]) for name in self.game.assignable_options}
        return {**self.config.options, **drawn_options}

    def _step_adapter(self, index: int, action: int) -> tuple[float, bool, int]:
        adapter = self._adapters[index]
        action = action if self.sticky is None else self.sticky["action"][index]
        positive_count, tick_count, terminated = 0, 0, False
        while tick_count < self.config.frame_skip and not terminated:
            count, terminated = adapter.tick(0 if tick_count else action)
            positive_count, tick_count = positive_count + count, tick_count + 1
        reward = compute_reward(self._step_parameters, (positive_count, 0, tick_count), terminated, False)
        return reward, terminated, adapter.score


class GameAdapter(ABC):
    """Drives one of PLE's games. It is also that game's random generator, and returns the course's samples."""

    def __init__(self, options: Mapping[str, int], theme: int) -> None:
        self._theme = theme
        self._course, self._sample_counts = 0, Counter[int]()
        self._actions = bytearray()
        self._load_game(options)

    @property
    def score(self) -> int:
        """The number of pipes or blocks passed."""
        return int(self.game.getScore())

    def reset(self, course: int, options: Mapping[str, int]) -> None:
        if options != self._options:
            self._load_game(options)
        self._course = course
        self._sample_counts.clear()
        self._actions.clear()
        self.game.init()
        self._finish_reset()

    def tick(self, action: int) -> tuple[int, bool]:
        """Advance one tick. Return the number of positive rewards, and whether the episode has terminated."""
        previous_count = self.game.getScore()
        self._actions.append(action)
        self.game.step(1000.0 / self._options["fps"])
        return int(self.game.getScore() - previous_count), self.game.game_over()

    def get_frame(self) -> np.ndarray:
        pixels = bytearray(pygame.image.tobytes(self.game.screen, "RGB"))
        return np.frombuffer(pixels, np.uint8).reshape(self.game.height, self.game.width, 3)

    def __reduce__(self) -> tuple[Any, ...]:
        """Surfaces cannot be pickled, so a copy replays the episode."""
        return type(self), (self._options, self._theme), (self._course, bytes(self._actions))

    def __setstate__(self, state: tuple[int, bytes]) -> None:
        course, actions = state
        self.reset(course, self._options)
        for action in actions:
            self.tick(action)

    def _load_game(self, options: Mapping[str, int]) -> None:
        self._options = options
        self.game = game = self._create_game()
        game.setRNG(self)
        game.adjustRewards({"loss": 0.0})  # PLE's score is then the number of positive rewards
        game.screen = pygame.Surface(game.getScreenDims(), depth=32)
        game._handle_player_events = self._apply_action
        game.init()  # FlappyBird's first call also draws pipes that it discards

    def _sample_uniform(self, stream: int) -> float:
        self._sample_counts[stream] += 1
        return uniform(self._course, stream, self._sample_counts[stream] - 1)

    @abstractmethod
    def _create_game(self) -> Any: ...

    @abstractmethod
    def _apply_action(self) -> None:
        """Apply the newest action, in place of reading the event queue."""

    @abstractmethod
    def _finish_reset(self) -> None:
        """Clear the state that PLE keeps from the previous episode, and draw the first frame."""


class FlappyBirdAdapter(GameAdapter):
    def random_integers(self, low: int, high: int) -> int:
        return low + int(self._sample_uniform(TOP_STREAM) * (high - low + 1))

    def choice(self, names: list[str]) -> str:
        sky, bird, pipe = choose_colors(self._course, THEMES[self._theme] == "varied")
        if "day" in names:
            return ("day", "night")[sky]
        return ("yellow", "red", "blue")[bird] if "yellow" in names else ("green", "red")[pipe]

    def rand(self) -> float:
        return 0.0  # an offset of the initial height, which PLE then overwrites

    def _create_game(self) -> Any:
        return _HeadlessFlappyBird(self._options["width"], self._options["height"], self._options["pipe_gap"])

    def _apply_action(self) -> None:
        if self._actions[-1]:
            self.game.player.flap()

    def _finish_reset(self) -> None:
        screen, player, backdrop = self.game.screen, self.game.player, self.game.backdrop
        player.vel = backdrop.x = 0
        player.rect.center = player.pos_x, player.pos_y
        if THEMES[self._theme] == "black":
            backdrop.background_image = pygame.Surface(screen.get_size(), depth=32)
        backdrop.draw_background(screen)
        screen.blit(backdrop.base_image, (0, GROUND_ROW))
        player.draw(screen)


class PixelcopterAdapter(GameAdapter):
    @property
    def score(self) -> int:
        return self._sample_counts[BLOCK_X_STREAM] - 1

    def randint(self, low: int, high: int) -> int:
        """PLE samples each block's x, then its y."""
        is_y = self._sample_counts[BLOCK_X_STREAM] > self._sample_counts[BLOCK_Y_STREAM]
        return low + int(self._sample_uniform(BLOCK_Y_STREAM if is_y else BLOCK_X_STREAM) * (high - low))

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self._sample_uniform(FREQUENCY_STREAM if low < 0 else PHASE_STREAM)

    def _create_game(self) -> Any:
        return Pixelcopter(self._options["width"], self._options["height"])

    def _apply_action(self) -> None:
        self.game.is_climbing = bool(self._actions[-1])

    def _finish_reset(self) -> None:
        game = self.game
        game.screen.fill(0)
        for group in (game.player_group, game.block_group, game.terrain_group):
            group.draw(game.screen)


GAME_ADAPTERS: dict[str, type[GameAdapter]] = {"FlappyBird": FlappyBirdAdapter, "Pixelcopter": PixelcopterAdapter}


class _HeadlessFlappyBird(FlappyBird):
    """PLE's FlappyBird with shared images, and a constructor that leaves the display as it is."""

    def __init__(self, width: int, height: int, pipe_gap: int) -> None:
        display = SimpleNamespace(set_mode=lambda size, flags: None)
        _replace_pygame(FlappyBird.__init__, NOFRAME=0, display=display)(self, width, height, pipe_gap)

    def _load_images(self) -> None:
        self.images = _load_flappybird_images(self._asset_dir)


@functools.cache
def _load_flappybird_images(asset_directory: str) -> dict[str, Any]:
    target, image = SimpleNamespace(images={}, _asset_dir=asset_directory), SimpleNamespace(load=_load_image)
    try:
        _replace_pygame(FlappyBird._load_images, image=image, transform=pygame.transform)(target)
    except FileNotFoundError:
        raise FileNotFoundError(f"PLE is installed without its images. {INSTALL_HINT}") from None
    return target.images


def _load_image(path: str) -> SimpleNamespace:
    """Load an image whose conversions, unlike pygame's, need no display."""
    image = pygame.image.load(path)
    opaque, transparent = (pygame.Surface(image.get_size(), flags, 32) for flags in (0, pygame.SRCALPHA))
    opaque.blit(image, (0, 0))
    transparent.blit(image, (0, 0))
    return SimpleNamespace(convert=lambda: opaque, convert_alpha=lambda: transparent)


def _replace_pygame(function: Any, **attributes: object) -> FunctionType:
    """Return a copy of one of PLE's functions, in which `pygame` is a stub with these attributes."""
    return FunctionType(function.__code__, function.__globals__ | {"pygame": SimpleNamespace(**attributes)})
