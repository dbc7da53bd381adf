"""An actor's episodes, as a frame for every tick."""

import contextlib
import itertools
from collections.abc import Generator
from typing import Any

import numpy as np
from PIL import Image

from flappy_agents.errors import RunError
from flappy_agents.inference.actors import Actor, make_env
from flappy_agents.video.overlay import draw_overlay
from flappy_gym.games.spec import MAX_SCREEN_SIDE
from flappy_gym.heuristics import NO_ADVICE, Adviser
from flappy_gym.validation import validate_int

FINAL_FRAME_SECONDS = 0.5  # for which an episode's last frame is repeated
SALIENCY_COLOR = np.array([255, 0, 160], np.float32)


def get_tick_rate(actor: Actor) -> int:
    """Return the ticks per second of the env that `actor` plays, which is its video's frame rate."""
    with contextlib.closing(make_env(actor)) as env:
        return env.ticks_per_second


def generate_frames(
    actor: Actor,
    course: int | None = None,
    deterministic: bool = True,
    advice: str | None = None,
    saliency: bool = False,
    scale: int | None = None,
) -> Generator[np.ndarray]:
    """Yield uint8 RGB frames without end. `record_video` describes the arguments."""
    with contextlib.closing(make_env(actor)) as env:
        if not env.game.build_draw_list:
            raise RunError(f"{env.game.name} draws no frames: its GameSpec has no build_draw_list")
        if saliency and not env.pixels:
            raise RunError(f"saliency needs an agent that observes pixels, and this one plays {actor.env_id}")
        if scale is not None:
            validate_int("scale", scale, 1, MAX_SCREEN_SIDE // max(env.screen_shape))
        adviser = Adviser(env, advice) if advice is not None else None
        names, is_repeated = dict(enumerate(env.game.actions)) | {NO_ADVICE: "none"}, env.game.repeat_action
        # A second env without frame skip shows the ticks that the actor does not observe.
        overrides = {"frame_skip": 1, "preprocess": None, "repeat_action_probability": 0}
        render_env = make_env(actor, render_mode="rgb_array", **overrides)
        with contextlib.closing(render_env):
            for index, episode_course in enumerate(_generate_courses(actor, course)):
                select_actions = actor.make_action_fn(env, deterministic, index)
                observation, _ = env.reset(seed=index, options={"course": episode_course})
                render_env.reset(options={"course": episode_course})
                terminated = False
                while not terminated:
                    action = int(select_actions(observation[None], np.zeros(1, np.int64))[0])
                    advised_action = adviser()[0] if adviser else NO_ADVICE
                    heatmap = _compute_heatmap(actor, env, observation) if saliency else None
                    observation = env.step(action)[0]
                    if env.repeat_action_probability:
                        action = int(env.core.engine.sticky["action"][0])
                    caption = (
                        f"{advice} advises: {names[advised_action]}\nplayed: {names[action]}" if adviser else ""
                    )
                    for tick in range(env.frame_skip):
                        _, _, terminated, _, info = render_env.step(action if tick == 0 or is_repeated else 0)
                        screen = render_env.render()
                        if heatmap is not None:
                            screen = (0.6 * screen * (1 - heatmap) + SALIENCY_COLOR * heatmap).astype(np.uint8)
                        frame = draw_overlay(screen, info["score"], "won" if info.get("won") else caption, scale)
                        if terminated:
                            yield from itertools.repeat(
                                frame, max(round(FINAL_FRAME_SECONDS * env.ticks_per_second), 1)
                            )
                            break
                        yield frame


def _generate_courses(actor: Actor, first_course: int | None) -> Generator[int]:
    if first_course is not None:
        yield from itertools.count(first_course)
    course = -1
    while True:
        yield (course := actor.training_courses.select_unseen(course + 1, 1)[0])


def _compute_heatmap(actor: Actor, env: Any, observation: np.ndarray) -> np.ndarray:
    """Return the saliency in screen coordinates, from 0 to 1 and of shape (height, width, 1)."""
    from flappy_agents.analysis import saliency  # imports torch, which a heuristic's video does not need
    from flappy_agents.analysis.inputs import compute_pixel_edges

    scores = saliency(actor, observation)
    (top, bottom), (left, right) = ((int(edges[0]), int(edges[-1])) for edges in compute_pixel_edges(env))
    image = Image.fromarray(np.sqrt(scores / (scores.max() or 1)).astype(np.float32))
    heatmap = np.zeros((*env.screen_shape, 1), np.float32)
    heatmap[top:bottom, left:right, 0] = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
    return heatmap
