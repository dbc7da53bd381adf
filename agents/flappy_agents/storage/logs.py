"""Writing a run's logs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flappy_agents.errors import RunError
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.storage.schema import (
    ACTIONS_LOG,
    EPISODE_COLUMNS,
    EPISODES_LOG,
    LOGS,
    PROGRESS_COLUMNS,
    PROGRESS_LOG,
    UPDATES_LOG,
)

WINDOW_CRASHES = 10


class RunLogger:
    """Append-only logs. A checkpoint stores their sizes, and resuming truncates them to those.

    Attributes:
        episode_count: Episodes logged so far.
        score_per_crash: The `score` of the last row of progress.csv.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._run = run
        self._sizes = dict.fromkeys(LOGS, 0)
        self._buffers = {name: bytearray() for name in LOGS}
        self.episode_count = 0
        self.score_per_crash = 0.0
        self._totals = [0.0, 0.0, 0.0]  # crashes, score and return of all logged episodes
        self._window = [self._totals]  # the totals at earlier rows of progress.csv, one for each crash count

    def is_empty(self, log: str) -> bool:
        """Whether nothing was written to `log`."""
        return not self._sizes[log] and not self._buffers[log]

    def append(self, log: str, data: bytes) -> None:
        """Buffer `data` for `log`."""
        self._buffers[log] += data

    def add_episodes(
        self,
        lengths: Sequence[int],
        scores: Sequence[int],
        returns: Sequence[float],
        courses: Sequence[int],
        *,
        crash_count: int,
        total_steps: int,
        actions: Iterable[str] | None = None,
    ) -> None:
        """Log complete episodes, of which `crash_count` terminated. `actions` has a string of 0 and 1 for each."""
        rows = enumerate(zip(lengths, scores, returns, courses, strict=True), self.episode_count + 1)
        lines = (
            f"{number},{length},{score},{episode_return:.10g},{total_steps},{course}\n"
            for number, (length, score, episode_return, course) in rows
        )
        self.append(EPISODES_LOG, "".join(lines).encode())
        self.append(ACTIONS_LOG, "".join(f"{line}\n" for line in actions or ()).encode())
        self.episode_count += len(lengths)
        self._totals = self._add_to_totals(crash_count, sum(scores), sum(returns))

    def add_update(self, row: Mapping[str, float]) -> None:
        """Log a row of updates.csv. The first row's keys are its header."""
        self._add_row(UPDATES_LOG, row)

    def add_progress(self, total_steps: int, seconds: float, pending_score: float, pending_return: float) -> None:
        """Log the score and return per crash, since the last row or over at least `WINDOW_CRASHES` crashes.

        The pending totals, of episodes in progress, count too, so the figures move when no episode ends.
        """
        current, window = self._add_to_totals(0, pending_score, pending_return), self._window
        while len(window) > 1 and current[0] - window[1][0] >= WINDOW_CRASHES:
            del window[0]
        crashes, score, total_return = (end - start for end, start in zip(current, window[0], strict=True))
        if current[0] > window[-1][0]:
            window.append(current)
        self.score_per_crash = score / max(crashes, 1)
        row = (total_steps, seconds, self.episode_count, self.score_per_crash, total_return / max(crashes, 1))
        self._add_row(PROGRESS_LOG, dict(zip(PROGRESS_COLUMNS, row, strict=True)))

    def flush(self, durable: bool = False) -> None:
        """Write the buffered rows, and with `durable` wait until they are on disk."""
        self._run.require_lock()
        for name, buffer in self._buffers.items():
            if buffer or (durable and self._sizes[name]):
                (path := self._run.path / name).parent.mkdir(exist_ok=True)
                with path.open("ab") as file:
                    self._sizes[name] += file.write(buffer)
                    buffer.clear()
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())

    def truncate_to_checkpoint(self) -> None:
        """Drop the rows written after the checkpoint, which training will produce again."""
        for name, size in self._sizes.items():
            if (path := self._run.path / name).exists():
                os.truncate(path, size)
        if self.is_empty(EPISODES_LOG):
            self.append(EPISODES_LOG, f"{','.join(EPISODE_COLUMNS)}\n".encode())

    def state_dict(self) -> dict[str, Any]:
        """Put all rows on disk, and return the JSON values that a resume needs."""
        self.flush(durable=True)
        progress = {"totals": self._totals, "window": self._window, "score": self.score_per_crash}
        return {"sizes": self._sizes, "games": self.episode_count, "progress": progress}

    def load_state_dict(self, state: Mapping[str, Any], pending_score: float, pending_return: float) -> None:
        """Restore `state_dict`. Format 1 has no progress, so its window starts at the pending totals."""
        self._sizes |= state["sizes"]
        self.episode_count = state["games"]
        self._window = [self._add_to_totals(0, pending_score, pending_return)]
        if progress := state.get("progress"):
            self._totals, self._window, self.score_per_crash = map(progress.get, ("totals", "window", "score"))
        for name, size in self._sizes.items():
            path = self._run.path / name
            if (path.stat().st_size if path.exists() else 0) < size:
                if name in (EPISODES_LOG, ACTIONS_LOG, UPDATES_LOG):
                    raise RunError(f"{path} is corrupt: it is shorter than when the last checkpoint was written")
                self._sizes[name] = path.stat().st_size if path.exists() else 0  # deleting a curve loses no state

    def _add_to_totals(self, *increments: float) -> list[float]:
        return [total + float(increment) for total, increment in zip(self._totals, increments, strict=True)]

    def _add_row(self, log: str, row: Mapping[str, float]) -> None:
        if self.is_empty(log):
            self.append(log, f"{','.join(row)}\n".encode())
        cells = (str(value) if isinstance(value, int) else f"{value:.10g}" for value in row.values())
        self.append(log, f"{','.join(cells)}\n".encode())
