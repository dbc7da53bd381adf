"""Observations to analyze a network on. The planner plays, so that every checkpoint gets the same frames."""

import contextlib
from typing import Any

import numpy as np

from flappy_agents.errors import RunError
from flappy_agents.inference.actors import make_env
from flappy_agents.inference.loading import resolve_actor
from flappy_gym.heuristics import Adviser
from flappy_gym.preprocess import Resize
from flappy_gym.preprocess.geometry import Selection
from flappy_gym.validation import validate_int

# At this tick FlappyBird has two pipes in view, and the first is just ahead.
SAMPLE_TICK = 58


def game_observations(agent: object, ticks: int = 600, course: int = 0, **env_kwargs: Any) -> np.ndarray:
    """Collect what an agent would observe during an episode that the planner plays.

    Args:
        agent: Anything that `flappy_agents.evaluate` takes.
        ticks: The episode is truncated here.
        course: The episode's course.
        **env_kwargs: `env_id` for a model that does not store one, and overrides of the agent's env kwargs.

    Returns:
        The observations, of shape `(steps + 1, *observation_shape)`.
    """
    actor = resolve_actor(agent, **env_kwargs)
    with contextlib.closing(make_env(actor)) as env:
        observations, planner = [env.reset(options={"course": course})[0]], Adviser(env, "planner")
        for _ in range(validate_int("ticks", ticks, 0) // env.frame_skip):
            observation, _, terminated, _, _ = env.step(planner()[0])
            observations.append(observation)
            if terminated:
                break
    return np.stack(observations)


def preprocessing_stages(agent: object, tick: int = SAMPLE_TICK, **env_kwargs: Any) -> list[tuple[str, np.ndarray]]:
    """Collect the screen at one tick, and the output of each of a pixel agent's preprocessing steps.

    Args:
        agent: Anything that `flappy_agents.evaluate` takes.
        tick: The tick of the planner's episode on course 0.
        **env_kwargs: As for `game_observations`.

    Returns:
        Each stage's name and array.

    Raises:
        ValueError: If the agent observes the state vector.
    """
    actor = resolve_actor(agent, **env_kwargs)
    with contextlib.closing(make_env(actor)) as env:
        if not env.pixels:
            raise RunError(f"only pixels are preprocessed, and this agent plays {actor.env_id}")
        steps = env.preprocess_steps
    names = ["Screen", *(type(step).__name__ for step in steps)]
    return [(name, game_observations(actor, tick, preprocess=steps[:i])[-1]) for i, name in enumerate(names)]


def compute_pixel_edges(env: Any) -> list[np.ndarray]:
    """Return the screen coordinates of the edges of an observation's rows, and of its columns."""
    edges = [np.arange(side + 1.0) for side in env.screen_shape]
    for step in env.preprocess_steps:
        if isinstance(step, Selection):
            selections = zip(edges, step.slices, strict=True)
            edges = [np.append(axis[:-1][selection], axis[selection.stop or -1]) for axis, selection in selections]
        elif isinstance(step, Resize):
            sides = step.height, step.width
            edges = [np.linspace(axis[0], axis[-1], side + 1) for axis, side in zip(edges, sides, strict=True)]
    return edges


def find_image_axes(shape: tuple[int, ...], size: tuple[int, ...] | None = None) -> tuple[int, int]:
    """Return the axes of an image's rows and columns, by its `size` if known and otherwise as SB3 does."""
    if size in (shape[-2:], shape[-3:-1]) and shape[-2:] != shape[-3:-1]:
        has_channels_last = size != shape[-2:]
    else:
        has_channels_last = len(shape) > 3 or (len(shape) == 3 and shape[2] <= shape[0])
    return (-3, -2) if has_channels_last else (-2, -1)
