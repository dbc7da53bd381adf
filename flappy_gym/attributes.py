"""The attributes and accessors that the single env and the vector env share."""

from types import MappingProxyType
from typing import Any

import numpy as np

from flappy_gym import validation
from flappy_gym.config import RENDER_MODES, EnvConfig, parse_per_env_value
from flappy_gym.core import EnvCore
from flappy_gym.engines.episode import decode_course_set
from flappy_gym.engines.native import decode_range
from flappy_gym.games.registry import BUILTIN_GAMES, get_game
from flappy_gym.games.spec import MAX_SCREEN_SIDE, THEMES, GameSpec
from flappy_gym.serialization import SpecAttribute

_READ_ONLY = "{name} cannot change after construction: pass {name}= to make or make_vec"
_ARROW_KEY = 1 << 30 | 79  # SDL's code of the right arrow. Left, down and up follow it.
_DIRECTION_KEYS = {
    name: (ord(letter), _ARROW_KEY + offset)
    for offset, (name, letter) in enumerate({"RIGHT": "d", "LEFT": "a", "DOWN": "s", "UP": "w"}.items())
}
_OTHER_KEYS = " 1234567890qetyuiopfghjklzxcvbnm"


class Keyword(property):
    """A keyword of the constructor as a read-only attribute."""

    def __set__(self, env: EnvAttributes, value: Any) -> None:
        raise AttributeError(_READ_ONLY.format(name=self.__name__))


class _Option:
    """A game's option as an attribute, which the envs of other games can neither read nor assign."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __get__(self, env: EnvAttributes | None, owner: type) -> Any:
        if env is None:
            return self
        if not self._is_assignable(env.game):
            return env.core.config.engine.options[self.__name__]
        values = [decode_range(*row) for row in env.core.engine.get_option_ranges(self.__name__).tolist()]
        return values[0] if len(set(values)) == 1 else tuple(values)

    def __set__(self, env: EnvAttributes, value: Any) -> None:
        name = self.__name__
        if not self._is_assignable(env.game):
            raise AttributeError(_READ_ONLY.format(name=name))
        ranges = env.core.engine.get_option_ranges(name)
        ranges[:] = parse_per_env_value(env.game, name, value, len(ranges))

    def _is_assignable(self, game: GameSpec) -> bool:
        if self.__name__ not in game.options:
            raise AttributeError(f"{game.name} has no option {self.__name__}, only {list(game.options)}")
        return game.options[self.__name__].assignable


class EnvAttributes(SpecAttribute):
    """Exposes each keyword as an attribute. Assigning one either takes effect or raises AttributeError."""

    game = Keyword(lambda env: env.core.config.game, doc="The game's spec.")
    pixels = Keyword(lambda env: env.core.pixels)
    course = Keyword(lambda env: decode_course_set(env.core.config.engine.course_set))
    rewards = Keyword(lambda env: MappingProxyType(env.core.config.engine.rewards))
    frame_skip = Keyword(lambda env: env.core.config.engine.frame_skip)
    preprocess = Keyword(lambda env: env.core.config.steps or None)
    theme = Keyword(lambda env: THEMES[env.core.config.engine.theme])
    repeat_action_probability = Keyword(lambda env: env.core.config.engine.repeat_action_probability)
    engine = Keyword(lambda env: env.core.engine_name)
    screen_shape = property(lambda env: env.core.config.screen_shape, doc="The screen's height and width.")
    ticks_per_second = property(lambda env: env.core.config.ticks_per_second, doc="The tick rate in real time.")
    preprocess_steps = property(lambda env: env.core.config.steps, doc="The parsed `preprocess=` keyword.")
    has_reset = property(lambda env: env.core.has_reset, doc="Whether an episode has been started or restored.")

    def __init__(self, config: EnvConfig, num_envs: int, engine: str, mode: str | None, scale: int) -> None:
        self.core = EnvCore(config, num_envs, engine)
        self._define_options()
        self._action_count, self._can_win = len(config.game.actions), config.game.can_win
        fps = config.ticks_per_second / config.engine.frame_skip
        self.metadata: dict[str, Any] = {
            "render_modes": list(RENDER_MODES) if config.screen_size else [],
            "render_fps": int(fps) if fps.is_integer() else fps,  # gymnasium.utils.play requires an int
        }
        self.render_mode, self.render_scale = mode, scale

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._define_options()

    @property
    def render_scale(self) -> int:
        """The factor by which `render()` enlarges frames. It is assignable."""
        return self.core.render_scale

    @render_scale.setter
    def render_scale(self, scale: int) -> None:
        max_scale = MAX_SCREEN_SIDE // max(self.core.config.screen_size or (1,))
        self.core.render_scale = validation.validate_int("render_scale", scale, 1, max_scale)

    @property
    def render_mode(self) -> str | None:
        """None, "rgb_array" or "human". It is assignable."""
        return self._render_mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self._render_mode = validation.validate_choice("render_mode", mode, (None, *self.metadata["render_modes"]))

    @property
    def np_random(self) -> np.random.Generator:
        """Gymnasium's generator. Once one is assigned, it draws the seeds of the courses."""
        return super().np_random  # type: ignore[misc]

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        if not isinstance(generator, np.random.Generator):
            raise TypeError(f"np_random must be a numpy.random.Generator, not {generator!r}")
        self._np_random, self._np_random_seed = generator, -1
        if hasattr(self, "autoreset_mode"):  # autoreset does not pass through `reset`, which draws the seeds
            self.core.seed_from_generator(generator, self.core.indices)

    def get_action_meanings(self) -> list[str]:
        """Return the name of each action, as ALE does."""
        return [name.upper() for name in self.game.actions]

    def get_keys_to_action(self) -> dict[tuple[int, ...], int]:
        """Return the action for each combination of key codes, for `gymnasium.utils.play`. No key means action 0.

        An action named after a direction has its arrow key and W, A, S or D. The others have space, then the digits
        and the remaining letters. Space or W flaps, as in PLE.
        """
        names, free_keys = self.get_action_meanings(), [(ord(key),) for key in _OTHER_KEYS]
        keys_to_action: dict[tuple[int, ...], int] = {}
        for action, name in enumerate(names):
            keys: tuple[int, ...] = _DIRECTION_KEYS.get(name, ())
            if action and not keys:
                if not free_keys:
                    raise ValueError(f"{self.game.name} has {len(names)} actions, too many for the keyboard")
                keys = free_keys.pop(0) + ((ord("w"),) if len(names) == 2 and "UP" not in names else ())
            keys_to_action |= {combination: action for combination in (*zip(keys), keys) if combination}
        return keys_to_action

    def get_game_state(self) -> dict[str, Any]:
        """Return the current states under PLE's keys, each as float64 of shape (num_envs,)."""
        self.core.require_reset("get_game_state")
        states = self.core.engine.get_states(self.core.indices, np.float64)
        return dict(zip(self.game.state_names, np.ascontiguousarray(states.T), strict=True))

    def _define_options(self) -> None:
        """Add the games' options to the class. A __getattr__ would halve the speed of lookups in `step`."""
        for game in (self.game, *map(get_game, BUILTIN_GAMES)):
            for name in game.options:
                if not isinstance(getattr(type(self), name, _Option(name)), _Option):
                    raise ValueError(f"{game.name}: {name!r} cannot be the name of an option")
                setattr(EnvAttributes, name, _Option(name))
