"""The native vector env."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from flappy_gym import snapshots, validation
from flappy_gym.attributes import EnvAttributes, Keyword
from flappy_gym.config import Info, Seed, parse_env_config
from flappy_gym.engines import StepResult
from flappy_gym.engines.episode import Courses
from flappy_gym.games import GameSpec
from flappy_gym.preprocess import HistoryOp
from flappy_gym.preprocess.parsing import PipelineLike


class GameVectorEnv(EnvAttributes, VectorEnv[np.ndarray, Any, np.ndarray]):  # type: ignore[misc]
    """Many envs that step in one compiled call. `gym.make_vec` passes its keywords here.

    With equal seeds and actions it equals `SyncVectorEnv` over `GameEnv`, which documents the other arguments.

    Args:
        num_envs: The number of envs.
        max_episode_steps: Episodes are truncated at this step. None means 10,000, and -1 no limit.
        autoreset_mode: "NextStep", "SameStep" or "Disabled".
        disable_env_checker: Accepted because Gymnasium passes it. The env always validates its input.

    >>> import gymnasium
    >>> envs = gymnasium.make_vec("PixelcopterPixels-v0", num_envs=8, preprocess="dqn")
    >>> envs.reset(seed=0)[0].shape
    (8, 4, 48, 48)
    """

    num_envs = Keyword(lambda envs: len(envs.core.indices))
    max_episode_steps = Keyword(lambda envs: envs.core.config.engine.max_steps)
    autoreset_mode = Keyword(lambda envs: envs.metadata["autoreset_mode"])

    def __init__(
        self,
        game: str | GameSpec,
        pixels: bool,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,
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
        num_envs = validation.validate_int("num_envs", num_envs, 1)
        if not isinstance(autoreset_mode, AutoresetMode):
            validation.validate_choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        config = parse_env_config(
            game,
            pixels,
            max_episode_steps,
            course,
            rewards,
            frame_skip,
            preprocess,
            theme,
            repeat_action_probability,
            game_options,
        )
        super().__init__(config, num_envs, engine, render_mode, render_scale)
        self.metadata["autoreset_mode"] = AutoresetMode(autoreset_mode)
        self._per_env_attributes: dict[str, tuple[Any, ...]] = {}
        self.single_observation_space = self.core.pipeline.space
        self.single_action_space = Discrete(self._action_count)
        self.observation_space = batch_box(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._full_mask = np.ones(num_envs, bool)
        self._reset_ops = np.full(num_envs, HistoryOp.RESET, np.uint8)
        self._is_next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP
        self._is_same_step = self.autoreset_mode is AutoresetMode.SAME_STEP

    def reset(self, *, seed: Seed = None, options: Mapping[str, Any] | None = None) -> tuple[np.ndarray, Info]:
        """Start an episode in each env.

        Args:
            seed: An integer s, which gives env i the seed s + i, or a list with a seed or None for each env.
            options: "reset_mask", a bool array that selects the envs to reset. "course" and assignable options such
                as "pipe_gap" hold for this episode only, each as one integer or one for each env.

        Returns:
            The observations of all envs, and their info.
        """
        core, options = self.core, dict(options or {})
        mask = validation.validate_reset_mask(options.pop("reset_mask", self._full_mask), self.num_envs)
        if not mask.all():
            core.require_reset("a reset_mask is given to reset")
        core.reset(self, mask, seed, options)
        if seed is not None and mask[0] and (first_seed := np.ravel(np.array(seed, object))[0]) is not None:
            super().reset(seed=int(first_seed))
        if self._render_mode == "human":
            core.render_human(self.metadata["render_fps"])
        observations = core.observe(core.indices, np.where(mask, HistoryOp.RESET, HistoryOp.KEEP).astype(np.uint8))
        scores, won = np.zeros(self.num_envs, np.int64), np.zeros(self.num_envs, bool)
        return observations, self._make_info(scores, core.engine.courses * mask, won, mask)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        observations, result = self._step(self.core.indices, actions, self._is_next_step)
        _, rewards, terminated, truncated, scores, courses, _, won = result
        info = self._make_info(scores, courses, won, self._full_mask)
        if self._is_same_step and len(indices := (done := terminated | truncated).nonzero()[0]):
            final_observations, rows = np.empty(len(done), object), self._reset_done_envs(observations, indices)
            final_observations[indices] = np.fromiter(rows, object, len(indices))
            info["final_obs"], info["_final_obs"] = final_observations, done.copy()
            info["final_info"] = self._make_info(scores * done, courses * done, won, done)
            info["_final_info"] = done
            if self._can_win:
                info["won"] = np.zeros_like(won)
            scores[indices], courses[indices] = 0, self.core.engine.courses[indices]
        return observations, rewards, terminated, truncated, info

    def step_and_reset(self, actions: ArrayLike) -> tuple[np.ndarray, StepResult, np.ndarray, np.ndarray]:
        """Step with same-step autoreset, and without the cost of building `info`.

        Args:
            actions: An action for each env.

        Returns:
            The observations, which for a done env are the first of its next episode; the `StepResult`, from before
            the resets; the indices of the done envs; and their final observations, with a row for each index.
        """
        observations, result = self._step(self.core.indices, actions, False)
        indices = (result.terminated | result.truncated).nonzero()[0]
        if not len(indices):
            return observations, result, indices, observations[:0]
        if observations is result.states:
            observations = observations.copy()
        return observations, result, indices, self._reset_done_envs(observations, indices)

    def step_some(self, envs: ArrayLike, actions: ArrayLike) -> tuple[np.ndarray, StepResult]:
        """Step only some envs, without autoreset, so that the envs that are done cost nothing.

        Args:
            envs: Strictly increasing env indices.
            actions: An action for each of `envs`.

        Returns:
            The observations and the `StepResult`, with a row for each of `envs`.

        Raises:
            ResetNeeded: If one of `envs` is done.
        """
        indices = np.asarray(envs)
        is_list = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
        if not (is_list and indices[0] >= 0 and indices[-1] < self.num_envs and (indices[1:] > indices[:-1]).all()):
            raise ValueError(f"envs must be strictly increasing indices from 0 to {self.num_envs - 1}: {envs!r}")
        return self._step(np.ascontiguousarray(indices, np.int64), actions, False)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return a copy of the complete state, as plain arrays that can be saved without pickle."""
        return {name: array.copy() for name, array in snapshots.Snapshot(self.core).items()}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        """Continue from the result of `snapshot`.

        Args:
            snapshot: A snapshot of an env with the same keywords, apart from rendering and `autoreset_mode`.

        Raises:
            ValueError: If a keyword differs or the snapshot is corrupt. The env is then unchanged.
        """
        snapshots.restore_snapshot(self.core, snapshot)

    def get_states(self, indices: ArrayLike | None = None) -> np.ndarray:
        """Return the float32 state vectors of the envs `indices`, by default all, whatever the observation."""
        self.core.require_reset("get_states")
        return self.core.engine.get_states(self.core.select_indices(indices))

    def get_scores(self) -> np.ndarray:
        """Return the score of each env's current episode, as int64 of shape (num_envs,)."""
        return self.core.engine.scores.astype(np.int64)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or read an attribute.

        Args:
            name: The name of a method or an attribute of `GameEnv`.
            *args: The method's arguments.
            **kwargs: The method's keyword arguments.

        Returns:
            A result for each env.

        Raises:
            ValueError: If `name` is "reset", "step" or "close", as in `AsyncVectorEnv`.
        """
        if name in ("reset", "step", "close"):
            raise ValueError(f"call({name!r}) is not supported: use {name}() on the vector env")
        if name in self._per_env_attributes:
            return self._per_env_attributes[name]
        if name == "np_random_seed" and self.has_reset:
            return tuple(self.core.engine.seeds.tolist())
        value = getattr(self, f"single_{name}" if name in ("observation_space", "action_space") else name)
        value = value(*args, **kwargs) if callable(value) else value
        if name == "get_game_state":
            return tuple({key: column.item(i) for key, column in value.items()} for i in range(self.num_envs))
        is_per_env = (name == "render" or name in self.game.options) and isinstance(value, tuple)
        return value if is_per_env else (value,) * self.num_envs

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return the attribute `name` of each env."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each env. An option such as `pipe_gap` holds from each env's next episode.

        Args:
            name: The attribute.
            values: A list or a tuple with a value for each env, or one value for all.

        Raises:
            AttributeError: If `name` is a keyword that cannot change.
            ValueError: If a value is invalid, or the values differ for an attribute that all envs share.
        """
        values = tuple(values) if isinstance(values, list | tuple) else (values,) * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"values must have length num_envs={self.num_envs}, not {len(values)}")
        if name in self.game.options:
            setattr(self, name, values[0] if getattr(values[0], "ndim", 0) else values)
        elif not (hasattr(self, name) or hasattr(type(self), name)):
            self._per_env_attributes[name] = values
        elif all(value is values[0] or value == values[0] for value in values):
            setattr(self, name, values[0])
        else:
            raise ValueError(f"all envs share {name}, so its values must be equal, not {values!r}")

    def render(self) -> Any:
        return tuple(self.core.render_rgb(self.core.indices)) if self.render_mode == "rgb_array" else None

    def close_extras(self, **_: Any) -> None:
        if "core" in vars(self):  # Gymnasium 1.2 also closes an env whose constructor raised
            self.core.close()

    def _step(self, indices: np.ndarray, actions: ArrayLike, autoreset: bool) -> tuple[np.ndarray, StepResult]:
        core = self.core
        core.require_reset("step")
        actions = validation.to_action_array(actions, len(indices), self._action_count)
        result = core.engine.step(indices, actions, autoreset)
        if self._render_mode == "human":
            core.render_human(self.metadata["render_fps"])
        # As bytes, `restarted` holds HistoryOp.PUSH or HistoryOp.RESET.
        return core.observe(indices, result.restarted.view(np.uint8)) if core.pixels else result.states, result

    def _make_info(self, scores: np.ndarray, courses: np.ndarray, won: np.ndarray, mask: np.ndarray) -> Info:
        info = {"score": scores, "_score": mask.copy(), "course": courses, "_course": mask.copy()}
        return info | {"won": won, "_won": mask.copy()} if self._can_win else info

    def _reset_done_envs(self, observations: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Reset the envs, replace their rows of `observations`, and return the previous rows."""
        final_observations = observations.take(indices, 0)
        self.core.engine.reset(indices)
        observations[indices] = self.core.observe(indices, self._reset_ops[: len(indices)])
        return final_observations


def batch_box(space: Box, num_envs: int) -> Box:
    """Return Gymnasium's `batch_space`, without allocating its four arrays of the size of a batch."""
    batched: Any = batch_space(space, 1)
    batched._shape = (num_envs, *space.shape)
    for name in ("low", "high", "bounded_below", "bounded_above"):
        setattr(batched, name, np.broadcast_to(getattr(batched, name), batched.shape))
    return batched
