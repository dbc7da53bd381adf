"""Writing a run's logs."""

import functools
import io
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from flappy_agents.errors import RunError
from flappy_agents.storage import directory
from flappy_agents.storage.atomic import is_held, retry_while_held
from flappy_agents.storage.checkpoint import Arrays
from flappy_agents.storage.directory import ACTIONS_LOG, EPISODES_LOG, LOGS, PROGRESS_LOG, UPDATES_LOG, RunDirectory

WINDOW_CRASHES, MAX_WINDOW_EPISODES = 10, 100


class RunLogger:
    """Append-only logs. A checkpoint stores their sizes, and resuming truncates them to those.

    Rows for a file that another process holds stay buffered, and are part of each checkpoint.

    Attributes:
        env_count: The number of envs whose episodes are logged.
        episode_count: Episodes logged so far.
        progress: The last row of progress.csv.
        can_win: Whether the game has wins.
    """

    def __init__(self, run: RunDirectory, env_count: int, can_win: bool) -> None:
        self._run, self.env_count, self.can_win = run, env_count, can_win
        self._sizes = dict.fromkeys(LOGS, 0)
        self._buffers = {name: bytearray() for name in LOGS}
        self.append(EPISODES_LOG, f"{','.join(directory.EPISODE_COLUMNS)}{',won' * can_win}\n".encode())
        self._columns: dict[str, list[str]] = {}
        self.episode_count = 0
        self.progress: dict[str, Any] = {"total_steps": 0, "score": 0.0, "return": 0.0}
        self._totals = [0.0] * 4  # crashes (or episodes, if the game has wins), score, return and wins
        # For each log, the totals and then the pending totals at its earlier rows, once for each crash count.
        self._windows = {log: [[0.0] * 6] for log in (PROGRESS_LOG, UPDATES_LOG)}

    def is_empty(self, log: str) -> bool:
        """Whether nothing was written to `log`."""
        return not self._sizes[log] and not self._buffers[log]

    def append(self, log: str, data: bytes) -> None:
        """Buffer `data` for `log`."""
        self._buffers[log] += data

    def add_episodes(self, infos: Sequence[dict[str, Any]], total_steps: int, actions: Iterable[str] = ()) -> None:
        """Log complete episodes from their final infos. `actions` has a character for each step of each."""
        for info in infos:
            self.episode_count += 1
            length, score, episode_return = info["episode"]["l"], info["score"], info["episode"]["r"]
            line = f"{self.episode_count},{length},{score},{episode_return:.10g},{total_steps},{info['course']}"
            self._totals[0] += self.can_win or not info["TimeLimit.truncated"]
            self._totals[1] += score
            self._totals[2] += episode_return
            if self.can_win:
                self._totals[3] += info["won"]
                line += f",{info['won']:d}"
            self.append(EPISODES_LOG, f"{line}\n".encode())
        self.append(ACTIONS_LOG, "".join(f"{line}\n" for line in actions).encode())

    def add_row(self, log: str, row: Mapping[str, float]) -> None:
        """Log a row of a CSV file. The first row's keys are its header, which a resumed run keeps."""
        if self.is_empty(log):
            self.append(log, f"{','.join(row)}\n".encode())
        if log not in self._columns:
            with (self._run.path / log).open("rb") if self._sizes[log] else io.BytesIO(self._buffers[log]) as file:
                self._columns[log] = file.readline().decode().strip().split(",")
        values = (row.get(column, math.nan) for column in self._columns[log])
        cells = (str(value) if isinstance(value, int) else f"{value:.10g}" for value in values)
        self.append(log, f"{','.join(cells)}\n".encode())

    def add_progress(self, total_steps: int, seconds: float, pending_totals: Sequence[float]) -> None:
        """Log a row of progress.csv."""
        counts = {"total_steps": total_steps, "seconds": seconds, "games": self.episode_count}
        self.progress = counts | self.advance_window(PROGRESS_LOG, pending_totals)
        self.add_row(PROGRESS_LOG, self.progress)

    def advance_window(self, log: str, pending_totals: Sequence[float]) -> dict[str, float]:
        """Return the score and return per crash since `log`'s last call, or over at least `WINDOW_CRASHES` crashes.

        The `pending_totals` of the episodes in progress count too, so the figures move when no episode ends. But
        envs that started together have gains long before they have crashes. So each figure is kept between that
        of the complete episodes alone, and the mean of the episodes in progress.

        In a game with wins, the figures and the win rate are means over the complete episodes, once there is one.
        """
        current, window = [*self._totals, *pending_totals], self._windows[log]
        size = max(WINDOW_CRASHES, min(self.env_count, MAX_WINDOW_EPISODES) * self.can_win)
        while len(window) > 1 and current[0] - window[1][0] >= size:
            del window[0]
        change = np.subtract(current, window[0])
        if current[0] > window[-1][0]:
            window.append(current)
        complete, pending = np.split(change[1:] / max(change[0], 1), [3])
        pending_mean = np.divide(pending_totals, self.env_count)
        if self.can_win:
            score, episode_return = complete[:2] if change[0] else pending_mean
            return {"score": score, "return": episode_return, "win_rate": complete[2]}
        score, episode_return = np.median([complete[:2] + pending, complete[:2], pending_mean], axis=0)
        return {"score": score, "return": episode_return}

    def flush(self, durable: bool = False) -> None:
        """Write the buffered rows of the logs that no other process holds. With `durable`, wait for the disk."""
        self._run.require_lock()
        for log in LOGS:
            try:
                self._write_log(log, durable)
            except OSError as error:
                if not is_held(error, self._run.path / log):
                    raise

    def close(self) -> None:
        """Write all buffered rows, and wait for any other process that holds a log."""
        for log in LOGS:
            retry_while_held(functools.partial(self._write_log, log, False), self._run.path / log, math.inf)

    def state_dict(self) -> tuple[Arrays, dict[str, Any]]:
        """Return the buffered rows, and JSON values."""
        rows = {log: np.frombuffer(bytes(buffer), np.uint8) for log, buffer in self._buffers.items() if buffer}
        progress = {"totals": self._totals, "windows": self._windows, "row": self.progress}
        return rows, {"sizes": self._sizes, "games": self.episode_count, "progress": progress}

    def load_state_dict(self, rows: Arrays, state: Mapping[str, Any]) -> None:
        """Restore `state_dict`."""
        self._sizes |= state["sizes"]
        self._buffers = {log: bytearray(rows.get(log, b"")) for log in LOGS}
        self.episode_count, progress = state["games"], state["progress"]
        self._totals, self._windows, self.progress = progress["totals"], progress["windows"], progress["row"]
        for log, size in self._sizes.items():
            if (file_size := self._get_file_size(log)) < size:
                if log in (EPISODES_LOG, ACTIONS_LOG, UPDATES_LOG):
                    raise RunError(f"{self._run.path / log} is corrupt: it is shorter than at the last checkpoint")
                self._sizes[log] = file_size  # deleting a curve loses no state

    def _get_file_size(self, log: str) -> int:
        path = self._run.path / log
        return path.stat().st_size if path.exists() else 0

    def _write_log(self, log: str, durable: bool) -> None:
        """Append the buffer, in place of any rows from after the checkpoint or from a write that failed."""
        path, size, buffer = self._run.path / log, self._sizes[log], self._buffers[log]
        if self._get_file_size(log) > size:
            os.truncate(path, size)
        if buffer or (durable and size):
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                file.write(buffer)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            self._sizes[log] += len(buffer)
            buffer.clear()
