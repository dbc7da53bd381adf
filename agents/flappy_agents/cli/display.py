"""The commands' window. pygame is imported only when it is needed."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np


def require_display(hint: str) -> None:
    """Raise OSError, with `hint`, if no window can be opened."""
    from flappy_gym.rendering.window import NO_DISPLAY, has_display

    if not has_display():
        raise OSError(f"{NO_DISPLAY}: {hint}")


def show_frames(title: str, frames: Iterator[np.ndarray], fps: float) -> Iterator[tuple[list[str], list[str]]]:
    """Show each frame in a window and yield the keys pressed and those held, until the user quits."""
    from flappy_gym.rendering.window import Window

    first_frame = next(frames)
    with contextlib.closing(Window(title, first_frame.shape, fps)) as window:
        for keys in map(window.show, itertools.chain([first_frame], frames)):
            if not window.is_open or "escape" in keys:
                return
            yield keys, window.held_keys
