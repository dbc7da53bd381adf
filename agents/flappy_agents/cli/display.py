"""The commands' progress bar and window. rich and pygame are imported only when they are needed."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

LOG_INTERVAL_SECONDS = 20


@contextlib.contextmanager
def open_progress_bar(transient: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that shows a fraction and a text on stderr: as a bar, or in a log file as periodic lines.

    A `transient` bar is erased at the end, and writes nothing to a log file.
    """
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True)
        description = TextColumn("{task.description}", markup=False)
        console = Console(stderr=True)
        with Progress(*columns, description, console=console, transient=transient, refresh_per_second=2) as bar:
            task = bar.add_task("starting", total=1)
            yield lambda fraction, text: bar.update(task, completed=fraction, description=text)
        return
    next_log_time = 0.0

    def log_progress(fraction: float, text: str) -> None:
        nonlocal next_log_time
        if not transient and (time.monotonic() >= next_log_time or fraction == 1):
            print(f"{fraction:4.0%}  {text}", file=sys.stderr)
            next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS

    yield log_progress


def require_display(hint: str) -> None:
    """Raise OSError, with `hint`, if no window can be opened."""
    from flappy_gym.rendering.window import NO_DISPLAY, has_display

    if not has_display():
        raise OSError(f"{NO_DISPLAY}: {hint}")


def show_frames(title: str, frames: Iterator[np.ndarray], fps: float) -> Iterator[list[str]]:
    """Show each frame in a window and yield the keys pressed, until the user quits."""
    from flappy_gym.rendering.window import Window

    first_frame = next(frames)
    with contextlib.closing(Window(title, first_frame.shape, fps)) as window:
        for keys in map(window.show, itertools.chain([first_frame], frames)):
            if not window.is_open or "escape" in keys:
                return
            yield keys
