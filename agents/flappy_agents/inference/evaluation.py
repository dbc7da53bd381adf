"""Evaluation: one episode on each of a list of courses, played in batches."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from flappy_agents.config.base import MAX_EVALUATION_EPISODES
from flappy_agents.config.courses import format_courses, parse_courses
from flappy_agents.errors import RunError
from flappy_agents.inference.actors import Actor, get_game_name, require_env_id
from flappy_agents.inference.loading import resolve_actor
from flappy_agents.inference.statistics import compute_bootstrap_interval, compute_score_per_crash, compute_win_rate
from flappy_gym import validation
from flappy_gym.games import get_game
from flappy_gym.kernels.random import FIRST_TRAINING_COURSE

DEFAULT_EPISODES = 100
DEFAULT_TICKS = 100_000
BATCH_EPISODES = 512  # bounds the memory, and keeps the time linear in the number of episodes
PROGRESS_INTERVAL_STEPS = 100

type Wrapper = Callable[[VectorEnv], VectorEnv]


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. Each array has an entry for each episode.

    Attributes:
        courses: int64 courses.
        scores: int64 scores.
        returns: float64 returns.
        steps: int64 lengths, in steps.
        truncated: Whether the episode reached `max_ticks` without terminating.
        max_ticks: The limit of each episode.
        conditions: `env_id`, `env_kwargs`, `deterministic`, and which `courses` were played, as JSON values.
            With `wrappers`, also their names.
        won: Whether the episode was won, or None for a game without wins.
    """

    courses: np.ndarray
    scores: np.ndarray
    returns: np.ndarray
    steps: np.ndarray
    truncated: np.ndarray
    max_ticks: int
    conditions: dict[str, Any]
    won: np.ndarray | None = None

    @property
    def crashed(self) -> np.ndarray:
        """Whether each episode terminated without a win."""
        return ~self.truncated if self.won is None else ~self.truncated & ~self.won

    def summary(self) -> dict[str, Any]:
        """Return the content of evaluation.json: means with 95% intervals, and every episode's result.

        A game with wins also has `win_rate`, `wins` and `won`.
        """
        summary = {
            "games": len(self.scores),
            "score": compute_bootstrap_interval(self.scores),
            "return": compute_bootstrap_interval(self.returns),
            "score_per_crash": compute_score_per_crash(self.scores, self.crashed),
            "truncated": int(self.truncated.sum()),
            "max_ticks": self.max_ticks,
            "conditions": self.conditions,
            **{name: getattr(self, name).tolist() for name in ("courses", "scores", "returns", "steps")},
        }
        if self.won is not None:
            summary |= {
                "win_rate": compute_win_rate(self.won),
                "wins": int(self.won.sum()),
                "won": self.won.tolist(),
            }
        return summary


def evaluate(
    agent: Any,
    games: int | None = None,
    max_ticks: int = DEFAULT_TICKS,
    deterministic: bool = True,
    first_course: int = 0,
    on_progress: Callable[[float], None] | None = None,
    *,
    env_id: str | None = None,
    course: int | str | Iterable[int] | None = None,
    wrappers: Sequence[Wrapper] = (),
    **env_kwargs: Any,
) -> Evaluation:
    """Play one episode on each of a list of courses, without advice and with the default rewards.

    Args:
        agent: Anything with SB3's `predict`, a loaded agent, or a name or path that `flappy-gym eval` takes.
        games: The number of episodes: by default 100, or one for each course of `course`.
        max_ticks: Episodes are truncated here.
        deterministic: Take the greedy action. If False, sample it.
        first_course: The lowest unseen course. The agent's fixed training courses are skipped.
        on_progress: Called with the fraction that is complete.
        env_id: The env of a model that does not store one, such as "FlappyBirdPixels-v0".
        course: Play these courses, seen in training or not: an integer, a range, a list, or text such as "0-199".
        wrappers: Callables that each wrap the vector env, innermost first, to add noise or a delay for example.
            The vector env has next-step autoreset, and only the first episode of each of its envs counts.
        **env_kwargs: Kwargs of `gym.make` that override the agent's own, as in `repeat_action_probability=0.25`.

    Raises:
        ValueError: An argument is invalid, or the model does not fit the env.
    """
    max_ticks = validation.validate_int("max_ticks", max_ticks, 1)
    if "max_episode_steps" in env_kwargs:
        raise RunError("evaluation truncates episodes at max_ticks: pass that instead of max_episode_steps")
    if not isinstance(wrappers, Sequence) or not all(map(callable, wrappers)):
        raise RunError(f"wrappers must be a list of callables that each wrap a vector env, not {wrappers!r}")
    options = {name: env_kwargs.pop(name) for name in ("game", "checkpoint", "allow_pickle") if name in env_kwargs}
    actor = resolve_actor(agent, env_id=env_id, **options)
    require_env_id(actor)
    kwargs = {name: value for name, value in actor.env_kwargs.items() if name not in ("course", "rewards")}
    kwargs |= env_kwargs
    is_repeatable = deterministic and not wrappers and not kwargs.get("repeat_action_probability")
    courses = _select_courses(actor, games, first_course, course, is_repeatable)
    is_seen = all(number in actor.training_courses for number in courses)
    kind = "unseen" if course is None else "training" if is_seen else "given"
    conditions = {"env_id": actor.env_id, "env_kwargs": kwargs, "deterministic": deterministic, "courses": kind}
    conditions |= {"wrappers": [""] * len(wrappers)} if wrappers else {}
    conditions = json.loads(json.dumps(conditions, default=_format_keyword))
    scores, returns, steps, truncated = (np.zeros(len(courses), dtype) for dtype in (int, float, int, bool))
    won = np.zeros(len(courses), bool) if get_game(get_game_name(actor.env_id)).can_win else None
    result = Evaluation(np.array(courses), scores, returns, steps, truncated, max_ticks, conditions, won)
    for first in range(0, len(courses), BATCH_EPISODES):
        episodes = np.arange(first, min(first + BATCH_EPISODES, len(courses)))
        for complete_count in _play_batch(actor, kwargs, wrappers, result, episodes):
            if on_progress:
                on_progress((first + complete_count) / len(courses))
    return result


def _format_keyword(value: Any) -> object:
    if isinstance(value, range) and value:
        return format_courses(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _select_courses(
    actor: Actor, games: int | None, first_course: int, course: Any, is_repeatable: bool
) -> list[int]:
    given = None if course is None else parse_courses(course)
    games = games if games is not None else len(given) if given else DEFAULT_EPISODES
    games = validation.validate_int("games", games, 1, MAX_EVALUATION_EPISODES)
    if given is None:
        first_course = validation.validate_int("first_course", first_course, 0, FIRST_TRAINING_COURSE - 1)
        courses = actor.training_courses.select_unseen(first_course, games)
        if courses[-1] >= FIRST_TRAINING_COURSE:
            raise RunError(f"there are not {games} unseen courses from first_course={first_course} up")
        return courses
    if first_course:
        raise RunError("give course or first_course, not both")
    if games > len(given) and is_repeatable:
        raise RunError(f"games={games} exceeds the {len(given)} given courses, and greedy episodes would repeat")
    return [given[index % len(given)] for index in range(games)]


def _play_batch(
    actor: Actor, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper], result: Evaluation, episodes: np.ndarray
) -> Iterator[float]:
    """Fill the entries `episodes` of `result`. At intervals, yield the progress in episodes."""
    frame_skip = validation.validate_int("frame_skip", env_kwargs.get("frame_skip", 1), 1)
    step_limit, seed = max(result.max_ticks // frame_skip, 1), int(episodes[0])
    envs: Any = gymnasium.make_vec(actor.env_id, len(episodes), max_episode_steps=step_limit, **env_kwargs)
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: envs.close())  # the outermost wrapper
        for index, wrapper in enumerate(wrappers):
            if not isinstance(wrapped := wrapper(envs), VectorEnv):
                raise RunError(f"wrappers[{index}] must return a vector env, not {wrapped!r}")
            envs = wrapped
            result.conditions["wrappers"][index] = type(wrapped).__name__
        step_envs = functools.partial(_step_wrapped_envs, envs) if wrappers else envs.step_some
        select_actions = actor.make_action_fn(envs, result.conditions["deterministic"], seed)
        observations, _ = envs.reset(seed=seed, options={"course": result.courses[episodes]})
        active_indices, returns = np.arange(len(episodes)), np.zeros(len(episodes))
        for step in itertools.count(1):
            observations, outcome = step_envs(active_indices, select_actions(observations, active_indices))
            returns += outcome.rewards
            if (dones := outcome.terminated | outcome.truncated).any():
                finished = episodes[active_indices[dones]]
                result.scores[finished], result.returns[finished] = outcome.scores[dones], returns[dones]
                result.steps[finished], result.truncated[finished] = step, ~outcome.terminated[dones]
                if result.won is not None:
                    result.won[finished] = outcome.won[dones]
                active_indices, returns = active_indices[~dones], returns[~dones]
                observations = observations[~dones]
                if not len(active_indices):
                    break
            if step % PROGRESS_INTERVAL_STEPS == 0:
                yield len(episodes) - len(active_indices) * max(1 - step / step_limit, 0)


def _step_wrapped_envs(envs: Any, indices: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Any]:
    """Return what `step_some` does, through wrappers. They step all envs, so the others take action 0."""
    all_actions = np.zeros(envs.num_envs, np.int64)
    all_actions[indices] = actions
    observations, rewards, terminated, truncated, _ = envs.step(all_actions)
    engine = envs.unwrapped.core.engine  # a wrapper may change the format of `info`
    columns = {"rewards": rewards, "terminated": terminated, "truncated": truncated}
    columns |= {"scores": engine.scores, "won": engine.wins}
    return observations[indices], SimpleNamespace(**{name: column[indices] for name, column in columns.items()})
