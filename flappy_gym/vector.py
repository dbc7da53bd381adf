"""The native vector env."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from flappy_gym import snapshots, validation
from flappy_gym.attributes import VectorEnvAttributes
from flappy_gym.config import Seed, parse_autoreset_mode, parse_env_config, parse_max_steps
from flappy_gym.core import EnvCore
from flappy_gym.engines import StepResult
from flappy_gym.engines.courses import Courses
from flappy_gym.engines.records import get_array
from flappy_gym.games import GameSpec
from flappy_gym.preprocess import HistoryOp
from flappy_gym.preprocess.parsing import PipelineLike

type Info = dict[str, Any]


class GameVectorEnv(VectorEnvAttributes, VectorEnv[np.ndarray, Any, np.ndarray]):  # type: ignore[override]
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
        preprocess: PipelineLike = None,
        engine: str = "native",
        theme: str = "fixed",
        render_mode: str | None = None,
        render_scale: int = 1,
        **game_options: int,
    ) -> None:
        num_envs, max_steps = validation.validate_int("num_envs", num_envs, 1), parse_max_steps(max_episode_steps)
        self._autoreset_mode = parse_autoreset_mode(autoreset_mode)
        config = parse_env_config(
            game, pixels, max_steps, course, rewards, frame_skip, preprocess, theme, game_options
        )
        self.core = EnvCore(config, num_envs, engine, render_scale)
        self.metadata = self._make_metadata() | {"autoreset_mode": self._autoreset_mode}
        self.render_mode = render_mode
        self.single_observation_space = self.core.pipeline.space
        self.single_action_space = Discrete(2)
        self.observation_space = batch_box(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._full_mask = np.ones(num_envs, bool)
        self._reset_ops = np.full(num_envs, HistoryOp.RESET, np.uint8)
        self._is_next_step = self._autoreset_mode is AutoresetMode.NEXT_STEP
        self._is_same_step = self._autoreset_mode is AutoresetMode.SAME_STEP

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
        if self.render_mode == "human":
            core.render_human(self.metadata["render_fps"])
        observations = core.observe(core.indices, np.where(mask, HistoryOp.RESET, HistoryOp.KEEP).astype(np.uint8))
        return observations, _make_info(
            np.zeros(self.num_envs, np.int64), core.engine.records["course"] * mask, mask
        )

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        observations, result = self._step(self.core.indices, actions, self._is_next_step)
        _, rewards, terminated, truncated, scores, courses, _ = result
        info = _make_info(scores, courses, self._full_mask)
        if self._is_same_step and len(indices := (done := terminated | truncated).nonzero()[0]):
            final_observations = np.empty(len(done), object)
            final_observations[indices] = np.fromiter(
                self._reset_done_envs(observations, indices), object, len(indices)
            )
            info["final_obs"], info["_final_obs"] = final_observations, done.copy()
            info["final_info"], info["_final_info"] = _make_info(scores * done, courses * done, done), done
            scores[indices], courses[indices] = 0, self.core.engine.records["course"][indices]
        return observations, rewards, terminated, truncated, info

    def step_and_reset(self, actions: ArrayLike) -> tuple[np.ndarray, StepResult, np.ndarray, np.ndarray]:
        """Step with same-step autoreset, and without the cost of building `info`.

        Args:
            actions: 0 or 1 for each env.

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
            actions: 0 or 1 for each of `envs`.

        Returns:
            The observations and the `StepResult`, with a row for each of `envs`.

        Raises:
            ResetNeeded: If one of `envs` is done.
        """
        indices = np.asarray(envs)
        is_list = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
        if not (is_list and indices[0] >= 0 and indices[-1] < self.num_envs and (indices[1:] > indices[:-1]).all()):
            raise ValueError(
                f"envs must be strictly increasing indices from 0 to {self.num_envs - 1}, not {envs!r}"
            )
        return self._step(np.ascontiguousarray(indices, np.int64), actions, False)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return a copy of the complete state, as plain arrays that can be saved without pickle."""
        self.core.require_reset("snapshot")
        history = {f"history{i}": array.copy() for i, array in enumerate(self.core.pipeline.history)}
        kwargs = snapshots.encode_kwargs(self.core.config, self.num_envs)
        return self.core.engine.state_dict() | history | {snapshots.KWARGS_KEY: kwargs}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        """Continue from the result of `snapshot`.

        Args:
            snapshot: A snapshot of an env with the same keywords, apart from rendering and `autoreset_mode`.

        Raises:
            ValueError: If a keyword differs or the snapshot is corrupt. The env is then unchanged.
        """
        core = self.core
        snapshot = snapshots.validate_snapshot(snapshot, core.config, self.num_envs, core.engine.state_dict())
        history = [get_array(snapshot, f"history{i}", array) for i, array in enumerate(core.pipeline.history)]
        core.engine.load_state_dict(snapshot)
        for array, stored in zip(core.pipeline.history, history, strict=True):
            array[...] = stored
        core.has_reset = True
        self._update_kwarg_attributes()

    def render(self) -> Any:
        return tuple(self.core.render_rgb(self.core.indices)) if self.render_mode == "rgb_array" else None

    def close_extras(self, **_: Any) -> None:
        if "core" in vars(self):  # Gymnasium 1.2 also closes an env whose constructor raised
            self.core.close()

    def _step(self, indices: np.ndarray, actions: ArrayLike, autoreset: bool) -> tuple[np.ndarray, StepResult]:
        core = self.core
        core.require_reset("step")
        result = core.engine.step(indices, validation.to_action_array(actions, len(indices)), autoreset)
        if self.render_mode == "human":
            core.render_human(self.metadata["render_fps"])
        # As bytes, `restarted` holds HistoryOp.PUSH or HistoryOp.RESET.
        return core.observe(indices, result.restarted.view(np.uint8)) if core.pixels else result.states, result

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


def _make_info(scores: np.ndarray, courses: np.ndarray, mask: np.ndarray) -> Info:
    return {"score": scores, "_score": mask.copy(), "course": courses, "_course": mask.copy()}
