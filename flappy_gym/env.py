"""The single env."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from flappy_gym import snapshots, validation
from flappy_gym.attributes import EnvAttributes, Keyword
from flappy_gym.config import RENDER_MODES, Info, parse_env_config
from flappy_gym.engines import NO_LIMIT
from flappy_gym.engines.episode import Courses
from flappy_gym.games import GameSpec
from flappy_gym.games.spec import TICKS_PER_SECOND
from flappy_gym.preprocess import HistoryOp
from flappy_gym.preprocess.parsing import PipelineLike

_PUSH, _RESET = np.array([[HistoryOp.PUSH], [HistoryOp.RESET]], np.uint8)
_INTEGER_TYPES = (int, np.int64)


class GameEnv(EnvAttributes, gymnasium.Env[np.ndarray, Any]):  # type: ignore[misc]
    """One env of a registered game. `gym.make` passes its keywords here.

    In the built-in games, action 0 does nothing and action 1 flaps. The observation is the screen, uint8
    (height, width, 3), or the float32 state vector. `info` has the episode's `score` and `course`, and `won` if the
    game has wins.

    Args:
        game: The game's name, or its spec. The id sets it.
        pixels: Whether to observe the screen or the state vector. The id sets it.
        course: The course of every episode, or a range or a list to draw each episode's course from.
        rewards: Overrides for "positive" (1), "negative" (-1), "tick" (0), "loss" (-5) and "win" (5).
        frame_skip: Ticks per step, whose rewards are summed. The action applies on the first tick, or on each if
            the game's spec has `repeat_action`.
        repeat_action_probability: The probability that a step executes the previous step's action in place of
            the given one, as ALE's sticky actions do. The seed fixes which steps do.
        preprocess: "dqn", "difference", a list of steps from `flappy_gym.preprocess`, or such a list as text.
        engine: "native", or "ple" to drive an installed PLE.
        theme: "fixed", "varied" to let the course choose FlappyBird's colors, or "black" for a black background.
        render_mode: None, "rgb_array" or "human".
        render_scale: The factor by which `render()` enlarges frames. It does not affect observations.
        **game_options: The options in the game's spec: `pipe_gap` for FlappyBird, and `width`, `height` and `fps`.
            An assignable one, such as `pipe_gap`, may be a range, from which each episode's course draws a value.

    Raises:
        TypeError: If the game has no option of a given name.
        ValueError: If a value is invalid.
        MemoryError: If the observations would exceed the memory limit.

    >>> env = gymnasium.make("FlappyBirdState-v0", course=0)
    >>> env.reset()[0].tolist()
    [256.0, 0.0, 309.0, 173.0, 273.0, 453.0, 66.0, 166.0]
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": TICKS_PER_SECOND}  # noqa: RUF012
    max_episode_steps = Keyword()  # the TimeLimit wrapper holds the value

    def __init__(
        self,
        game: str | GameSpec,
        pixels: bool,
        *,
        course: Courses = None,
        rewards: Mapping[str, float] | None = None,
        frame_skip: int = 1,
        repeat_action_probability: float = 0.0,
        preprocess: PipelineLike = None,
        engine: str = "native",
        theme: str = "fixed",
        render_mode: str | None = None,
        render_scale: int = 1,
        **game_options: int | range,
    ) -> None:
        config = parse_env_config(
            game,
            pixels,
            NO_LIMIT,
            course,
            rewards,
            frame_skip,
            preprocess,
            theme,
            repeat_action_probability,
            game_options,
        )
        super().__init__(config, 1, engine, render_mode, render_scale)
        self.observation_space = self.core.pipeline.space
        self.action_space = gymnasium.spaces.Discrete(self._action_count)
        self._state = np.empty(len(config.game.state_names), np.float32)
        self._needs_reset = True

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Start an episode.

        Args:
            seed: Fixes the courses of this episode and all later ones.
            options: "course", or an assignable option such as "pipe_gap", for this episode only.

        Returns:
            The first observation and its info.
        """
        core = self.core
        seed = None if seed is None else validation.validate_seed(seed)
        core.reset(self, None, seed, options)
        super().reset(seed=seed)
        self._needs_reset = False
        if self._render_mode == "human":
            core.render_human(self.metadata["render_fps"])
        info = {"score": 0, "course": core.engine.courses.item()}
        return core.observe(core.indices, _RESET)[0], info | {"won": False} if self._can_win else info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        core = self.core
        if type(action) not in _INTEGER_TYPES or not 0 <= (action := int(action)) < self._action_count:
            action = validation.validate_action(action, self._action_count)
        if self._needs_reset:
            core.require_reset("step")
            raise ResetNeeded("the episode has terminated: call reset() before the next step()")
        reward, terminated, score, course = core.engine.step_one(action, self._state)
        if terminated:
            self._needs_reset = True
        if self._render_mode == "human":
            core.render_human(self.metadata["render_fps"])
        observation = core.observe(core.indices, _PUSH)[0] if core.pixels else self._state.copy()
        info = {"score": score, "course": course}
        if self._can_win:
            info["won"] = terminated and bool(core.engine.wins[0])
        return observation, reward, terminated, False, info

    def snapshot(self) -> Mapping[str, np.ndarray]:
        """Return a read-only copy of the complete state, as plain arrays. It has no state of any wrapper."""
        return snapshots.Snapshot(self.core)

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        """Continue from the result of `snapshot`, which can be restored any number of times.

        Args:
            snapshot: A snapshot of an env with the same keywords, apart from rendering.

        Raises:
            ValueError: If a keyword differs or the snapshot is corrupt. The env is then unchanged.
        """
        snapshots.restore_snapshot(self.core, snapshot)
        self._needs_reset = not self.core.engine.records["playing"][0]

    def get_game_state(self) -> dict[str, float]:
        """Return the current state under PLE's keys, in float64 precision, whatever the observation."""
        return {name: column.item() for name, column in super().get_game_state().items()}

    def render(self) -> Any:
        if self.render_mode == "rgb_array":
            return self.core.render_rgb(self.core.indices)[0]
        if self.render_mode is None:
            gymnasium.logger.warn("render() draws nothing unless the env is made with a render_mode")
        return None

    def close(self) -> None:
        self.core.close()
