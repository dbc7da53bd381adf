"""Each preprocessing step as an observation wrapper."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper
from numpy.typing import ArrayLike

from flappy_gym import preprocess
from flappy_gym.attributes import EnvAttributes
from flappy_gym.config import Info, Seed
from flappy_gym.games import Palette
from flappy_gym.preprocess import AnyStep, HistoryOp
from flappy_gym.preprocess.pipeline import Pipeline, bind_palette, compute_spaces, validate_step_order
from flappy_gym.serialization import decode_keyword
from flappy_gym.vector import batch_box
from flappy_gym.wrappers.base import DispatchingWrapper, get_reset_mask

_FIRST_ENV = np.zeros(1, np.int64)
_PUSH, _RESET = np.array([[HistoryOp.PUSH], [HistoryOp.RESET]], np.uint8)


class _StepRunner:
    """Runs one step on the observations of `env`, which may come from any package."""

    def __init__(self, env: Any, step: AnyStep, space: gymnasium.Space, num_envs: int) -> None:
        if not isinstance(step, AnyStep):
            raise TypeError(f"step must be a step from flappy_gym.preprocess, not {step!r}")
        if not isinstance(space, Box):
            raise TypeError(f"{step} needs array observations, not {space}")
        steps = [step]
        while isinstance(env, gymnasium.Wrapper | VectorWrapper | SyncVectorEnv):
            if isinstance(env, Preprocess | VectorPreprocess):
                steps.insert(0, env._runner.step)
            env = env.envs[0] if isinstance(env, SyncVectorEnv) else env.env
        if isinstance(env, EnvAttributes):
            steps[:0], step = env.preprocess_steps, bind_palette(step, env.game, env.core.config.engine.options)
        validate_step_order(steps)
        self.step: AnyStep = step
        self._shape, self._dtype = space.shape, space.dtype
        self.pipeline = Pipeline([step], compute_spaces([step], space, num_envs), num_envs)

    def __call__(self, frames: ArrayLike, indices: np.ndarray, ops: np.ndarray) -> np.ndarray:
        frames = np.asarray(frames, self._dtype)
        if frames.shape != (len(indices), *self._shape):
            raise ValueError(f"{self.step} got observations of shape {frames.shape[1:]}, expected {self._shape}")
        return self.pipeline(frames, indices, ops)


class VectorPreprocess(VectorWrapper):
    """Applies one step to a batch at once, in any autoreset mode."""

    def __init__(self, env: VectorEnv, step: AnyStep) -> None:
        super().__init__(env)
        self._runner = _StepRunner(env, step, env.single_observation_space, env.num_envs)
        self.single_observation_space = self._runner.pipeline.space
        self.observation_space = batch_box(self._runner.pipeline.space, env.num_envs)
        self._indices = np.arange(env.num_envs)
        self._is_done = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = get_reset_mask(options, self.num_envs)
        frames, info = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        self._is_done[mask] = False
        return self._runner(frames, self._indices, np.where(mask, _RESET, HistoryOp.KEEP).astype(np.uint8)), info

    def step(self, actions: ArrayLike) -> tuple[Any, Any, Any, Any, Info]:
        frames, rewards, terminated, truncated, info = self.env.step(actions)
        restarted, done = self._is_done, np.logical_or(terminated, truncated).reshape(len(self._indices))
        if "final_obs" in info:  # same-step autoreset: finish the old episodes before the new ones start
            restarted, indices = done, np.flatnonzero(done)
            finals = self._runner(np.stack(info["final_obs"][indices]), indices, _PUSH.repeat(len(indices)))
            info["final_obs"][indices] = np.fromiter(finals, object, len(indices))
        else:
            self._is_done = done
        return self._runner(frames, self._indices, restarted.view(np.uint8)), rewards, terminated, truncated, info


class Preprocess(DispatchingWrapper, gymnasium.ObservationWrapper):
    """Applies a step to each observation. It and its subclasses also take a vector env, in any autoreset mode.

    Args:
        env: An env with a `Box` observation space.
        step: A step from `flappy_gym.preprocess`, or an instance of a custom `Step`.
    """

    def __init__(self, env: gymnasium.Env, step: AnyStep) -> None:
        step = decode_keyword(step)
        RecordConstructorArgs.__init__(self, **({"step": step} if type(self) is Preprocess else vars(step)))
        gymnasium.ObservationWrapper.__init__(self, env)
        self._runner = _StepRunner(env, step, env.observation_space, 1)
        self.observation_space = self._runner.pipeline.space

    @classmethod
    def _wrap_vector_env(cls, env: VectorEnv, *args: Any, **kwargs: Any) -> VectorPreprocess:
        # A subclass takes the arguments of the step of its name.
        name = next(base.__name__ for base in cls.__mro__ if base.__module__ == __name__)
        return VectorPreprocess(env, getattr(preprocess, name, lambda step: step)(*args, **kwargs))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        frame, info = self.env.reset(seed=seed, options=options)
        return self._runner(frame[None], _FIRST_ENV, _RESET)[0], info

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self._runner(observation[None], _FIRST_ENV, _PUSH)[0]


class Crop(Preprocess):
    """Keeps `frame[top:bottom, left:right]`.

    Args:
        env: The env or vector env to wrap.
        top: The first row.
        bottom: The row after the last, or None for the frame's height.
        left: The first column.
        right: The column after the last, or None for the frame's width.

    >>> Crop(gymnasium.make("FlappyBirdPixels-v0"), bottom=400).observation_space.shape
    (400, 288, 3)
    """

    def __init__(
        self, env: gymnasium.Env, top: int = 0, bottom: int | None = None, left: int = 0, right: int | None = None
    ) -> None:
        super().__init__(env, preprocess.Crop(top, bottom, left, right))


class Subsample(Preprocess):
    """Keeps every `rows`-th row and every `columns`-th column, by default the same.

    Args:
        env: The env or vector env to wrap.
        rows: The stride of the rows.
        columns: The stride of the columns.

    >>> Subsample(gymnasium.make_vec("FlappyBirdPixels-v0", 2), 4).observation_space.shape
    (2, 128, 72, 3)
    """

    def __init__(self, env: gymnasium.Env, rows: int, columns: int | None = None) -> None:
        super().__init__(env, preprocess.Subsample(rows, columns))


class Resize(Preprocess):
    """Resizes to `height` by `width`, averaging over areas.

    Args:
        env: The env or vector env to wrap.
        height: The output's height.
        width: The output's width.

    >>> Resize(gymnasium.make("FlappyBirdPixels-v0"), 84, 84).observation_space.shape
    (84, 84, 3)
    """

    def __init__(self, env: gymnasium.Env, height: int, width: int) -> None:
        super().__init__(env, preprocess.Resize(height, width))


class Grayscale(Preprocess):
    """Applies PLE's luminance.

    Args:
        env: The env or vector env to wrap.

    >>> Grayscale(gymnasium.make("PixelcopterPixels-v0")).observation_space
    Box(0, 255, (48, 48), uint8)
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env, preprocess.Grayscale())


class Binarise(Preprocess):
    """Returns `value` on the player and the obstacles, and 0 elsewhere.

    Args:
        env: The env or vector env to wrap.
        value: The nonzero value, up to 255.
        palette: The colors to classify by. By default the game's.
        allow_blended: Accept an input from `Resize`, in which small objects can vanish.

    >>> Binarise(gymnasium.make("PixelcopterPixels-v0")).observation_space
    Box(0, 1, (48, 48), uint8)
    """

    def __init__(
        self, env: gymnasium.Env, value: int = 1, *, palette: Palette | None = None, allow_blended: bool = False
    ) -> None:
        palette = decode_keyword(palette)
        super().__init__(env, preprocess.Binarise(value, palette=palette, allow_blended=allow_blended))


class Difference(Preprocess):
    """Returns `current - weight * previous`.

    Args:
        env: The env or vector env to wrap.
        weight: The coefficient of the previous frame, from 0 to 1.

    >>> Difference(Binarise(gymnasium.make("PixelcopterPixels-v0")), weight=0.5).observation_space
    Box(-0.5, 1.0, (48, 48), float32)
    """

    def __init__(self, env: gymnasium.Env, weight: float = 1.0) -> None:
        super().__init__(env, preprocess.Difference(weight))


class Stack(Preprocess):
    """Returns the last `frames` frames, oldest first.

    Args:
        env: The env or vector env to wrap.
        frames: The number of frames.

    >>> Stack(Grayscale(gymnasium.make("PixelcopterPixels-v0")), 4).observation_space.shape
    (4, 48, 48)
    """

    def __init__(self, env: gymnasium.Env, frames: int = 4) -> None:
        super().__init__(env, preprocess.Stack(frames))


class ChannelOrder(Preprocess):
    """Puts the colors or the stacked frames "first" or "last". A stack of color frames gets one axis for both.

    Args:
        env: The env or vector env to wrap.
        order: "first" or "last".

    >>> ChannelOrder(gymnasium.make("PixelcopterPixels-v0", preprocess="dqn"), "last").observation_space.shape
    (48, 48, 4)
    """

    def __init__(self, env: gymnasium.Env, order: str) -> None:
        super().__init__(env, preprocess.ChannelOrder(order))
