"""`EnvCore`, which runs the engine, the preprocessing and the rendering of a single env or a vector env."""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.error import ResetNeeded

from flappy_gym import resources, validation
from flappy_gym.config import EnvConfig, Seed, parse_reset_options, parse_seeds
from flappy_gym.engines import Engine
from flappy_gym.preprocess import Resize
from flappy_gym.preprocess.pipeline import Pipeline, compute_spaces, fuse_leading_transforms
from flappy_gym.rendering.view import View

if TYPE_CHECKING:
    from flappy_gym.rendering.window import Window

_ENGINES = {"native": "flappy_gym.engines:Engine", "ple": "flappy_gym.engines.ple:PleEngine"}


class EnvCore:
    """An engine with the preprocessing and the rendering of its frames."""

    def __init__(self, config: EnvConfig, num_envs: int, engine: str) -> None:
        self.config, self.pixels, self.engine_name = config, config.pixels, engine
        engine_class = pkgutil.resolve_name(_ENGINES[validation.validate_choice("engine", engine, _ENGINES)])
        space, steps = config.make_raw_space(), config.steps
        if config.pixels:
            self._view, space, steps = fuse_leading_transforms(steps, space)  # type: ignore[assignment]
        bytes_per_env = config.game.record.itemsize + engine_class.extra_bytes_per_env
        spaces = compute_spaces(steps, space, num_envs, bytes_per_env)
        if steps and type(first := steps[0]) is Resize:
            self._view, steps, spaces = self._view._replace(size=(first.height, first.width)), steps[1:], spaces[1:]
        self.engine: Engine = engine_class(config.game, config.engine, num_envs)
        self.pipeline = Pipeline(steps, spaces, num_envs)
        self.indices = np.arange(num_envs)
        self.has_reset, self.render_scale = False, 1
        self.snapshot_kwargs: str | None = None  # cached by `snapshots`
        self._window: Window | None = None

    def reset(self, env: Any, mask: np.ndarray | None, seed: Seed, options: Mapping[str, Any] | None) -> None:
        """Seed the envs in `mask` (None for all) and start an episode in them. On an error, nothing changes."""
        indices, overrides = self.indices if mask is None else np.flatnonzero(mask), None
        if options:
            parsed = parse_reset_options(self.config.game, options, len(self.indices))
            overrides = {name: values[indices] for name, values in parsed.items()}
        if seed is not None or not self.has_reset or env.np_random_seed == -1:
            mask = np.ones(len(indices), bool) if mask is None else mask
            seeded_indices, seeds = parse_seeds(seed, mask)
            if len(seeded_indices) < len(indices):
                if env.np_random_seed == -1:  # the user has assigned np_random
                    self.seed_from_generator(env.np_random, indices)
                elif not self.has_reset:
                    self.engine.seed(*parse_seeds(env.np_random_seed, mask))
            self.engine.seed(seeded_indices, seeds)
        self.engine.reset(indices, overrides)
        self.has_reset = True

    def seed_from_generator(self, generator: np.random.Generator, indices: np.ndarray) -> None:
        self.engine.seed(indices, generator.integers(2**64, size=len(indices), dtype=np.uint64))

    def observe(self, indices: np.ndarray, ops: np.ndarray) -> np.ndarray:
        if self.pixels:
            return self.pipeline(self.engine.render(indices, self._view), indices, ops)
        return self.engine.get_states(indices)

    def require_reset(self, method: str) -> None:
        if not self.has_reset:
            raise ResetNeeded(f"call reset() before {method}()")

    def select_indices(self, indices: Any) -> np.ndarray:
        """Convert None, for all envs, or any NumPy index to valid int64 indices."""
        return self.indices if indices is None else self.indices[indices].ravel()

    def render_rgb(self, indices: np.ndarray) -> np.ndarray:
        """Return complete RGB frames, whatever the observation and the render mode."""
        self.require_reset("render")
        height, width = self.config.screen_shape
        if (scale := self.render_scale) > 1:
            resources.require_memory(f"render_scale={scale}", len(indices) * height * width * 3 * scale**2)
        frames = self.engine.render(indices, View(range(height), range(width)))
        return frames.repeat(scale, 2).repeat(scale, 1) if scale > 1 else frames

    def render_human(self, fps: float) -> None:
        """Show env 0 in the window, at most `fps` times a second."""
        frame = self.render_rgb(self.indices[:1])[0]
        if self._window is None:
            from flappy_gym.rendering.window import Window

            self._window = Window(self.config.game.name, frame.shape, fps)
        self._window.fps = validation.validate_float("metadata['render_fps']", fps, 0)
        self._window.show(frame)

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_window": None}
