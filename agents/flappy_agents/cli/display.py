"""The window of `watch` and `play`. pygame is imported only when one is needed."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np


def require_display(hint: str) -> None:
    """Raise OSError, with `hint`, if no window can be opened."""
    from flappy_gym.rendering.window import NO_DISPLAY, has_display

    if not has_display():
        raise OSError(f"{NO_DISPLAY}: {hint}")


@contextlib.contextmanager
def open_window(
    title: str, shape: tuple[int, ...], fps: float
) -> Iterator[Callable[[np.ndarray], list[str] | None]]:
    """Yield a function that shows a frame and returns the keys pressed, or None once the user has quit."""
    from flappy_gym.rendering.window import Window

    with contextlib.closing(Window(title, shape, fps)) as window:

        def show_frame(frame: np.ndarray) -> list[str] | None:
            keys = window.show(frame)
            return keys if window.is_open and "escape" not in keys else None

        yield show_frame
