"""The registry of games."""

import copyreg
import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import gymnasium

from flappy_gym import validation
from flappy_gym.games.spec import GameSpec

MAX_EPISODE_STEPS = 10_000
BUILTIN_GAMES = ("FlappyBird", "Pixelcopter")

_GAMES: dict[str, GameSpec | str] = {}


def register_game(spec: GameSpec | str, *, name: str | None = None) -> None:
    """Register a game, and its Gymnasium ids `{name}State-v0` and, if it draws frames, `{name}Pixels-v0`.

    Args:
        spec: The game, or its entry point as "module:attribute", which is imported on first use.
        name: The game's name. Required with an entry point.

    Raises:
        ValueError: If another game has this name, ignoring case.
    """
    if isinstance(spec, GameSpec) and name in (None, spec.name):
        name = spec.name
    elif not isinstance(spec, str) or name is None:
        raise TypeError(f"register_game takes a GameSpec, or an entry point and name=, not {spec!r}, name={name!r}")
    if _GAMES.get(name) == spec:
        return
    if name.lower() in map(str.lower, _GAMES):
        raise ValueError(f"a game named {name!r} is already registered")
    has_pixels = isinstance(spec, str) or spec.build_draw_list is not None
    for observation in ("Pixels", "State") if has_pixels else ("State",):
        gymnasium.register(
            f"{name}{observation}-v0",
            entry_point="flappy_gym.env:GameEnv",
            vector_entry_point="flappy_gym.vector:GameVectorEnv",
            kwargs={"game": name, "pixels": observation == "Pixels"},
            max_episode_steps=MAX_EPISODE_STEPS,
            # The env makes these checks itself, and each wrapper would cost a tenth of a step.
            order_enforce=False,
            disable_env_checker=True,
        )
    _GAMES[name] = spec


def get_game_names() -> tuple[str, ...]:
    """Return the names of the registered games, in order of registration."""
    return tuple(_GAMES)


def get_game(name: str) -> GameSpec:
    """Return the registered game `name`.

    Raises:
        ValueError: If no game has this name.
    """
    spec = _GAMES[validation.validate_choice("game", name, _GAMES)]
    resolved = pkgutil.resolve_name(spec) if isinstance(spec, str) else spec
    if not isinstance(resolved, GameSpec) or resolved.name != name:
        raise TypeError(f"entry point {spec!r} is not a GameSpec named {name!r}")
    return resolved


def is_registered(spec: GameSpec) -> bool:
    return spec.name in _GAMES and get_game(spec.name) is spec


def _reduce_game(spec: GameSpec) -> tuple[Callable[..., GameSpec], tuple[Any, ...]]:
    """Pickle a registered game by name, since the functions of a plugin file are not importable."""
    if is_registered(spec):
        return get_game, (spec.name,)
    return functools.partial(GameSpec, **vars(spec)), ()


copyreg.pickle(GameSpec, _reduce_game)
