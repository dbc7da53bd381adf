"""The registry of heuristics, with the built-in ones."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from flappy_gym import validation
from flappy_gym.games import GameSpec, get_game
from flappy_gym.games.flappybird.dynamics import advise_gap, advise_projection
from flappy_gym.heuristics.planner import advise_steer, plan_actions

# A registered name, or a function from the state vector to an action's index, or None for no advice.
type Heuristic = str | Callable[[np.ndarray], int | None]
type GameFilter = str | Collection[str] | Callable[[GameSpec], bool] | None


class HeuristicSpec(NamedTuple):
    function: Callable[..., Any]
    games: GameFilter
    batched: bool

    def supports(self, game: GameSpec) -> bool:
        if callable(self.games):
            return self.games(game)
        return self.games is None or game.name in ([self.games] if isinstance(self.games, str) else self.games)


_HEURISTICS: dict[str, HeuristicSpec] = {}


def register_heuristic(
    name: str, function: Callable[..., Any], *, games: GameFilter = None, batched: bool = False
) -> None:
    """Register a heuristic, so that its name works wherever a built-in's does.

    Args:
        name: The heuristic's name.
        function: `function(state)` takes the float32 state vector, and returns an action's index, or None for
            no advice. It runs in Python, once for each env, unless it is decorated with `numba.njit`.
        games: The names of the games that it supports, or a predicate on their specs. By default, all.
        batched: If True, the call is `function(config, records, indices)`, with the env's `EnvConfig` and its
            records. It returns int64 advice for each of `indices`, with NO_ADVICE for none.

    Raises:
        ValueError: If another heuristic has this name.
    """
    if not isinstance(name, str) or not name or not callable(function):
        raise TypeError(f"register_heuristic takes a name and a function, not {name!r} and {function!r}")
    spec = HeuristicSpec(function, games, batched)
    if name == "random" or _HEURISTICS.setdefault(name, spec) != spec:  # "random" names the uniform random policy
        raise ValueError(f"the heuristic name {name!r} is already in use")


def get_heuristic_names(game: str | GameSpec | None = None) -> tuple[str, ...]:
    """Return the names of the registered heuristics that support `game`, or of all."""
    spec = get_game(game) if isinstance(game, str) else game
    return tuple(name for name, heuristic in _HEURISTICS.items() if spec is None or heuristic.supports(spec))


def get_heuristic(name: str, game: GameSpec) -> HeuristicSpec:
    heuristic = _HEURISTICS[validation.validate_choice("heuristic", name, _HEURISTICS)]
    if not heuristic.supports(game):
        raise ValueError(
            f"heuristic {name!r} does not support {game.name}, which has {', '.join(get_heuristic_names(game))}"
        )
    return heuristic


register_heuristic("gap", advise_gap, games="FlappyBird", batched=True)
register_heuristic("projection", advise_projection, games="FlappyBird", batched=True)
register_heuristic("steer", advise_steer, games=lambda game: game.heuristic_action is not None, batched=True)
register_heuristic("planner", plan_actions, batched=True)
