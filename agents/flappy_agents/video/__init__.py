"""Videos of an agent's episodes."""

import base64
import contextlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flappy_gym.validation import validate_float

DEFAULT_SECONDS = 20
MIN_SECONDS = 0.1
MAX_SECONDS = 86_400
MAX_GIF_SECONDS = 60


@dataclass(frozen=True)
class Video:
    """A recorded video, which a notebook displays inline. It can be used as a path.

    Attributes:
        path: The absolute path of its file.
    """

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        content = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{content}" alt="An agent playing">'
        return f'<video src="data:video/mp4;base64,{content}" controls autoplay loop muted></video>'


def record_video(
    agent: object,
    path: str | Path,
    seconds: float = DEFAULT_SECONDS,
    *,
    course: int | None = None,
    deterministic: bool = True,
    advice: str | None = None,
    saliency: bool = False,
    scale: int | None = None,
    overwrite: bool = False,
    **env_kwargs: Any,
) -> Video:
    """Record an agent's episodes in real time, with a frame for every tick.

    Args:
        agent: Anything that `flappy_agents.evaluate` takes, such as a model with SB3's `predict` or a name.
        path: A `.mp4` or `.gif` file. It appears only once it is complete.
        seconds: The video's length: at most 60 for a GIF.
        course: The first episode's course, after which each episode takes the next. By default, the courses from
            0 up on which the agent was not trained.
        deterministic: Take the greedy action. If False, sample it.
        advice: A heuristic whose advice is shown beside the action played.
        saliency: Highlight the pixels that affect the agent's output, as `analysis.saliency` scores them.
        scale: The integer factor by which to enlarge the screen. By default, the largest within 512 pixels.
        overwrite: Replace `path` if it exists, as when a notebook's cell runs again.
        **env_kwargs: `env_id` for a model that does not store one, and overrides of the agent's env kwargs.

    Returns:
        The video, which a notebook displays inline.

    Raises:
        ValueError: If an argument is invalid.
        OSError: If `path` exists without `overwrite`, or cannot be written.
    """
    # These import Numba, which --help does not need.
    from flappy_agents.inference.loading import resolve_actor
    from flappy_agents.video.encoding import save_video
    from flappy_agents.video.frames import generate_frames, get_tick_rate

    path = Path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists: pass overwrite=True to replace it")
    max_seconds = MAX_GIF_SECONDS if path.suffix.lower() == ".gif" else MAX_SECONDS
    validate_float("seconds", seconds, MIN_SECONDS, max_seconds)
    actor = resolve_actor(agent, **env_kwargs)
    fps = get_tick_rate(actor)
    with contextlib.closing(generate_frames(actor, course, deterministic, advice, saliency, scale)) as frames:
        save_video(itertools.islice(frames, max(round(seconds * fps), 1)), path, fps)
    return Video(path.absolute())
