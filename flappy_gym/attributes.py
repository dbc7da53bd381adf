"""The attributes and accessors that the single env and the vector env share."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from flappy_gym import validation
from flappy_gym.config import RENDER_MODES, parse_per_env_value
from flappy_gym.core import EnvCore
from flappy_gym.engines.courses import decode_course_set
from flappy_gym.games import GameSpec, get_game, get_game_names
from flappy_gym.games.spec import THEMES
from flappy_gym.preprocess import AnyStep
from flappy_gym.serialization import SpecAttribute

_FIXED_KWARGS = ("pixels", "course", "rewards", "frame_skip", "preprocess", "theme", "engine", "max_episode_steps")


class EnvAttributes(SpecAttribute):
    """Exposes each keyword as an attribute. Assigning one either takes effect or raises AttributeError."""

    core: EnvCore

    @property
    def game(self) -> GameSpec:
        """The game's spec."""
        return self.core.config.game

    @property
    def screen_shape(self) -> tuple[int, int]:
        """The height and width of the screen, before preprocessing and `render_scale`."""
        return self.core.config.screen_shape

    @property
    def ticks_per_second(self) -> int:
        """The tick rate in real time."""
        return self.core.config.ticks_per_second

    @property
    def preprocess_steps(self) -> tuple[AnyStep, ...]:
        """The parsed `preprocess=` keyword."""
        return self.core.config.steps

    @property
    def rewards(self) -> Mapping[str, float]:
        """A read-only view of the `rewards=` keyword, with its defaults."""
        return MappingProxyType(self.core.config.engine.rewards)

    @property
    def has_reset(self) -> bool:
        """Whether an episode has been started or restored."""
        return self.core.has_reset

    @property
    def render_scale(self) -> int:
        """The factor by which `render()` enlarges frames. It is assignable."""
        return self.core.render_scale

    @render_scale.setter
    def render_scale(self, scale: int) -> None:
        self.core.render_scale = self.core.config.validate_render_scale(scale)

    def get_action_meanings(self) -> list[str]:
        """Return the name of each action, as ALE does."""
        return ["NOOP", "FLAP"]

    def get_keys_to_action(self) -> dict[tuple[int, ...], int]:
        """Return the key codes that flap (W, as in PLE, and space), for `gymnasium.utils.play`."""
        return {(ord("w"),): 1, (ord(" "),): 1, (ord(" "), ord("w")): 1}

    def _get_state_columns(self) -> dict[str, np.ndarray]:
        self.core.require_reset("get_game_state")
        states = self.core.engine.get_states(self.core.indices, np.float64)
        return dict(zip(self.game.state_names, np.ascontiguousarray(states.T), strict=True))

    def _make_metadata(self) -> dict[str, Any]:
        render_modes = RENDER_MODES if self.game.build_draw_list else []
        fps = self.ticks_per_second / self.core.config.engine.frame_skip
        # gymnasium.utils.play requires an int.
        return {"render_modes": list(render_modes), "render_fps": int(fps) if fps.is_integer() else fps}

    def _get_kwargs(self) -> dict[str, Any]:
        """Return the current value of each keyword that is a plain attribute."""
        core, engine = self.core, self.core.config.engine
        options: dict[str, Any] = dict(engine.options)
        for name, option in self.game.options.items():
            if option.assignable:
                values = core.engine.get_option(name).tolist()
                options[name] = values[0] if len(set(values)) == 1 else tuple(values)
        return options | {
            "pixels": core.pixels,
            "course": decode_course_set(engine.course_set),
            "frame_skip": engine.frame_skip,
            "preprocess": core.config.steps or None,
            "theme": THEMES[engine.theme],
            "engine": core.engine_name,
        }

    def _update_kwarg_attributes(self) -> None:
        # A __getattr__ would halve the speed of every attribute lookup in `step`.
        for name, value in self._get_kwargs().items():
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "core" or not hasattr(self, "core"):
            super().__setattr__(name, value)
        elif (option := self.game.options.get(name)) and option.assignable:
            self.core.engine.set_option(name, parse_per_env_value(self.game, name, value, len(self.core.indices)))
            self._update_kwarg_attributes()
        else:
            self._validate_assignment(name, value)
            super().__setattr__(name, value)
        if name == "core":
            self._update_kwarg_attributes()

    def _validate_assignment(self, name: str, value: Any) -> None:
        """Raise if the assignment would have no effect."""
        if name == "render_mode":
            validation.validate_choice(name, value, (None, *self._make_metadata()["render_modes"]))
        elif name == "np_random" and not isinstance(value, np.random.Generator):
            raise TypeError(f"np_random must be a numpy.random.Generator, not {value!r}")
        elif name in _FIXED_KWARGS or name in self.game.options:
            raise AttributeError(f"{name} cannot change after construction: pass {name}= to make or make_vec")
        elif not (hasattr(type(self), name) or name.endswith("_space")) and _is_option_of_any_game(name):
            raise AttributeError(f"{self.game.name} has no option {name}, only {list(self.game.options)}")


def _is_option_of_any_game(name: str) -> bool:
    return any(name in get_game(game).options for game in get_game_names())


class VectorEnvAttributes(EnvAttributes):
    """Adds the accessors of the vector env, and `call`, `get_attr` and `set_attr` as on `SyncVectorEnv`."""

    _autoreset_mode: AutoresetMode

    @property
    def num_envs(self) -> int:
        """The number of envs."""
        return len(self.core.indices)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """The autoreset mode."""
        return self._autoreset_mode

    @property
    def max_episode_steps(self) -> int:
        """The step at which episodes are truncated, or -1."""
        return self.core.config.engine.max_steps

    def get_states(self, indices: ArrayLike | None = None) -> np.ndarray:
        """Return the float32 state vectors of the envs `indices`, by default all, whatever the observation."""
        self.core.require_reset("get_states")
        return self.core.engine.get_states(self.core.select_indices(indices))

    def get_scores(self) -> np.ndarray:
        """Return the score of each env's current episode, as int64 of shape (num_envs,)."""
        return self.core.engine.records["score"].astype(np.int64)

    def get_game_state(self) -> dict[str, np.ndarray]:
        """Return the current states under PLE's keys, each as float64 of shape (num_envs,)."""
        return self._get_state_columns()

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
        if name in self._get_per_env_attributes():
            return self._get_per_env_attributes()[name]
        if name == "np_random_seed" and self.has_reset:
            return tuple(self.core.engine.records["seed"].tolist())
        value = getattr(self, f"single_{name}" if name in ("observation_space", "action_space") else name)
        value = value(*args, **kwargs) if callable(value) else value
        if name == "get_game_state":
            return tuple(
                {key: column.item(index) for key, column in value.items()} for index in range(self.num_envs)
            )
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
            setattr(self, name, values[0] if np.ndim(values[0]) == 1 else values)
        elif not hasattr(self, name):
            self._validate_assignment(name, values[0])
            self._get_per_env_attributes()[name] = values
        elif all(value is values[0] or value == values[0] for value in values):
            setattr(self, name, values[0])
        else:
            raise ValueError(f"all envs share {name}, so its values must be equal, not {values!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "np_random":  # autoreset does not pass through `reset`, which draws from an assigned generator
            self.core.seed_from_generator(value, self.core.indices)

    def _get_per_env_attributes(self) -> dict[str, tuple[Any, ...]]:
        return vars(self).setdefault("_per_env_attributes", {})
