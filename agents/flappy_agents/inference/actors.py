"""The `Actor` protocol, the functions that its implementations share, and the one for heuristics."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import gymnasium
import numpy as np

from flappy_agents.config.courses import parse_courses
from flappy_agents.errors import RunError
from flappy_gym.heuristics import Adviser
from flappy_gym.heuristics.registry import get_heuristic

# From a batch of observations, and the indices of the envs that returned them, to an action for each.
ActionFn = Callable[[np.ndarray, np.ndarray], np.ndarray]


class TrainingCourses:
    """The fixed courses on which an agent or its ancestors trained. `sets` holds values of `Config.course`."""

    def __init__(self, sets: Iterable[int | str] = ()) -> None:
        self.sets = list(sets)
        parsed = map(parse_courses, self.sets)
        self._members = [courses if isinstance(courses, range) else frozenset(courses) for courses in parsed]

    def __contains__(self, course: int) -> bool:
        return any(int(course) in members for members in self._members)

    def select_unseen(self, first_course: int, count: int) -> list[int]:
        """Return the lowest `count` courses from `first_course` up that are not in the union."""
        unseen: list[int] = []
        course = first_course
        while len(unseen) < count:
            members = next((members for members in self._members if course in members), None)
            if members is None:
                unseen.append(course)
            course = members.stop if isinstance(members, range) else course + 1
        return unseen


class Actor(Protocol):
    """Plays `gym.make(actor.env_id, **actor.env_kwargs)`."""

    env_id: str
    env_kwargs: dict[str, Any]
    training_courses: TrainingCourses

    def make_action_fn(self, env: Any, deterministic: bool, seed: int = 0) -> ActionFn:
        """Return the policy for one episode in each of `env`'s envs. `seed` fixes its random draws."""


class ScriptedActor:
    """A heuristic that takes action 0 where it has no advice, or "random", the uniform random policy."""

    def __init__(self, heuristic: str, game: str = "FlappyBird", env_kwargs: dict | None = None) -> None:
        self.heuristic, self.env_id, self.env_kwargs = heuristic, f"{game}State-v0", env_kwargs or {}
        self.training_courses = TrainingCourses()

    def make_action_fn(self, env: Any, deterministic: bool, seed: int = 0) -> ActionFn:
        if self.heuristic == "random":
            rng, action_count = np.random.default_rng(seed), len(env.unwrapped.game.actions)
            return lambda _, indices: rng.integers(action_count, size=len(indices))
        if not deterministic:
            raise RunError(f"heuristic {self.heuristic!r} has no action distribution to sample")
        adviser = Adviser(env, self.heuristic)
        if env is env.unwrapped:
            return lambda _, indices: np.maximum(adviser(indices), 0)

        def advise_observations(observations: np.ndarray, indices: np.ndarray) -> np.ndarray:
            if np.array_equal(observations, env.unwrapped.get_states(indices)):
                return np.maximum(adviser(indices), 0)
            spec = get_heuristic(self.heuristic, env.unwrapped.game)
            if spec.batched or observations.shape[1:] != env.unwrapped.get_states(indices).shape[1:]:
                raise RunError(f"heuristic {self.heuristic!r} cannot use the observations that wrappers return")
            return np.array([spec.function(observation) or 0 for observation in observations])

        return advise_observations


def select_actions(logits: np.ndarray, rng: Any = None) -> np.ndarray:
    """Return an action for each row of `logits`: the greedy one, or with `rng` a sample of its softmax."""
    if rng is None:
        return logits.argmax(1)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    cumulative = weights[:, :0:-1].cumsum(1) / weights.sum(1, keepdims=True)  # from the last action
    return (rng.random((len(logits), 1)) < cumulative).sum(1)


def reduce_logits(logits: np.ndarray) -> np.ndarray:
    """Return the log-odds of action 1 if there are two actions, and otherwise `logits`."""
    return np.diff(logits).squeeze(1) if logits.shape[1] == 2 else logits


def require_compatible_env(
    actor: Actor, env: Any, shape: tuple[int, ...], action_space: Any, transpose: Callable = lambda space: space
) -> None:
    """Raise `RunError` unless `env` has a model's actions, and its input `shape` before or after `transpose`."""
    space = getattr(env, "single_observation_space", env.observation_space)
    if shape not in (space.shape, transpose(space).shape):
        raise RunError(
            f"the model takes observations of shape {shape}, and {actor.env_id} returns {space.shape}: "
            "use the id, size and preprocess that it was trained with"
        )
    if action_space != (env_actions := getattr(env, "single_action_space", env.action_space)):
        raise RunError(f"the model's actions are {action_space}, and {actor.env_id} has {env_actions}")


def get_game_name(env_id: str) -> str:
    """Return the game of a flappy-gym id."""
    spec = gymnasium.registry.get(env_id)
    if spec is None or not {"game", "pixels"} <= spec.kwargs.keys() or spec.vector_entry_point is None:
        hint = "load a plugin's game with --plugin"
        raise RunError(f"env_id must be a flappy-gym id such as 'FlappyBirdPixels-v0', not {env_id!r}", hint)
    return spec.kwargs["game"]


def require_env_id(actor: Actor) -> None:
    """Raise `RunError` if `actor` is a model whose env is unknown."""
    if not actor.env_id:
        message = "the model does not store its env: pass env_id, and the kwargs that it was trained with"
        raise RunError(message, "the flags are --env-id, --preprocess and --frame-skip")


def make_env(actor: Actor, **env_kwargs: Any) -> Any:
    """Create the `GameEnv` that `actor` plays, without a step limit."""
    require_env_id(actor)
    return gymnasium.make(actor.env_id, **actor.env_kwargs | env_kwargs).unwrapped
