"""A progress bar for terminals, notebooks and log files."""

import contextlib
import html
import sys
import time
from collections.abc import Callable, Iterator

LOG_INTERVAL_SECONDS = 20


@contextlib.contextmanager
def open_progress_bar(transient: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that shows a fraction and a text as a bar, or as periodic lines if stderr is a file.

    A `transient` bar is erased at the end, and writes nothing to a log file.
    """
    if "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython():
        from IPython.display import HTML, display

        handle = display(HTML("starting"), display_id=True)
        yield lambda fraction, text: handle.update(
            HTML(f'<progress value="{fraction}"></progress> {html.escape(text)}')
        )
        return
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
