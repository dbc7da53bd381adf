"""Videos of an agent's episodes. The `play` command uses `overlay` alone, which needs only the `window` extra."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flappy_agents.video.recording import record_video

__all__ = ["record_video"]


def __getattr__(name: str) -> object:
    if name != "record_video":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from flappy_agents.video.recording import record_video

    return record_video
