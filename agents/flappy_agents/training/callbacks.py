"""The hooks through which SB3 saves a run, reports its progress, logs to TensorBoard and stops."""

import inspect
import io
import math
import numbers
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, EventCallback
from stable_baselines3.common.logger import KVWriter
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from flappy_agents.storage.checkpoint import Checkpoint
from flappy_agents.storage.directory import EVENTS_LOG
from flappy_agents.storage.logs import RunLogger
from flappy_agents.training.state import TrainingState

REPORT_SECONDS = 0.5
# A row of progress.csv follows the last by this fraction of the steps so far, or by at most this many steps.
PROGRESS_FRACTION, MAX_PROGRESS_STEPS = 0.05, 10_000
# Copies of the state, for an exception in the middle of a rollout, take this long plus this fraction of the run.
COPY_SECONDS, COPY_FRACTION = 0.1, 0.01
PERIODIC_SAVE_TIMEOUT = 1.0


class Progress(NamedTuple):
    """What `train` passes to `on_progress`.

    Attributes:
        fraction_complete: From 0 to 1.
        steps: Env steps so far.
        episodes: Complete episodes so far.
        score: The recent score per crash, which counts episodes in progress. With wins, the mean of an episode.
        episode_return: The return, in the same way.
        win_rate: The recent fraction of episodes that were won, or None if the game has no wins.
    """

    fraction_complete: float
    steps: int
    episodes: int
    score: float
    episode_return: float
    win_rate: float | None

    def format_figures(self) -> str:
        """Return the text of the progress bar."""
        counts = f"episodes {self.episodes:,}  steps {self.steps:,}"
        if self.win_rate is None:
            return f"score per crash {self.score:,.2f}  {counts}"
        return f"return {self.episode_return:,.2f}  wins {self.win_rate:.0%}  {counts}"


class StopTraining(Exception):
    """Returning False from `_on_step` exits before `_store_transition`, so a replay buffer would miss a step."""


class UserCallbacks(CallbackList):
    """Defers a callback's False or exception to the next update, where the run can be saved exactly.

    Attributes:
        has_stopped: Whether a callback returned False or raised. The callbacks then get only `on_training_end`.
        error: The exception, if one raised.
    """

    def __init__(self, callback: Any, total_steps: int | None) -> None:
        callbacks = callback if isinstance(callback, list | tuple) else [] if callback is None else [callback]
        if not all(isinstance(item, BaseCallback) or inspect.isroutine(item) for item in callbacks):
            raise TypeError(
                f"callback must be an instance of SB3's BaseCallback or a list of them, not {callback!r}"
            )
        super().__init__([item if isinstance(item, BaseCallback) else ConvertCallback(item) for item in callbacks])
        self._total_steps, self.has_stopped = total_steps, False
        self.error: Exception | None = None

    def _on_training_start(self) -> None:
        if self._total_steps:
            self.locals["total_timesteps"] = self._total_steps
        super()._on_training_start()

    def _on_rollout_start(self) -> None:
        self._call_hook(super()._on_rollout_start)

    def _on_step(self) -> bool:
        self._call_hook(super()._on_step, is_step=True)
        return True

    def _on_rollout_end(self) -> None:
        self._call_hook(super()._on_rollout_end)

    def _call_hook(self, hook: Callable[[], bool | None], is_step: bool = False) -> None:
        try:
            if not self.has_stopped:
                self.has_stopped = not hook() and is_step
        except Exception as error:
            self.has_stopped, self.error = True, error


class CheckpointCallback(EventCallback):
    """Runs between updates, when the training state is consistent.

    Attributes:
        unsaved_copy: Checkpoints that are newer than the files, to be saved after an exception in a rollout.
    """

    def __init__(
        self, state: TrainingState, is_stop_requested: Callable[[], bool], on_progress: Callable[[Progress], None]
    ) -> None:
        super().__init__()
        self._state, self._is_stop_requested, self._on_progress = state, is_stop_requested, on_progress
        self._event_writer = EventWriter(state.logger, state.steps)
        state.model.logger.output_formats.append(self._event_writer)
        self._previous_steps = state.steps
        self._next_save_time = self._next_report_time = 0.0
        self._start_time, self._copy_seconds = time.monotonic(), 0.0
        self.unsaved_copy: dict[str, Checkpoint] | None = None

    def _on_rollout_start(self) -> None:
        state = self._state
        steps, logger, fraction = state.steps, state.logger, state.fraction_complete
        state.apply_curriculum(steps)
        should_stop = fraction >= 1 or self._is_stop_requested()
        self.locals["evaluation"] = None  # all callbacks share this dict
        if self._has_passed_multiple(state.config.eval_every):
            self.locals["evaluation"] = figures = state.evaluate_policy()
            scalars = {f"eval/{name}": value for name, value in figures.items()}
            self._event_writer.write(scalars, dict.fromkeys(scalars, ()), steps)
        if self._has_passed_multiple(state.config.keep_every):
            state.keep_weights()
        self._previous_steps, now = steps, time.monotonic()
        if steps - logger.progress["total_steps"] > min(PROGRESS_FRACTION * steps, MAX_PROGRESS_STEPS):
            logger.add_progress(steps, state.seconds, state.recorder.get_pending_totals())
        if should_stop:
            self._save_state(math.inf)
        elif now >= self._next_save_time:
            self._save_state(PERIODIC_SAVE_TIMEOUT)
        elif self._copy_seconds <= COPY_SECONDS + COPY_FRACTION * (now - self._start_time):
            self.unsaved_copy = None  # frees its memory first
            self.unsaved_copy = state.create_checkpoints(should_copy=True)
            self._copy_seconds += time.monotonic() - now
        if fraction >= 1 and steps > logger.progress["total_steps"]:
            # This follows the checkpoint, so that a lengthened run drops the row.
            logger.add_progress(steps, state.seconds, state.recorder.get_pending_totals())
        if should_stop or now >= self._next_report_time:
            self._next_report_time = now + REPORT_SECONDS
            logger.flush()
            try:
                row = logger.progress
                win_rate = row.get("win_rate", 0.0) if logger.can_win else None
                self._on_progress(
                    Progress(fraction, steps, logger.episode_count, row["score"], row["return"], win_rate)
                )
            except BaseException:
                if not should_stop:
                    self._save_state(math.inf)
                raise
        if should_stop:
            raise StopTraining

    def _has_passed_multiple(self, interval: int | None) -> bool:
        return interval is not None and self._state.steps // interval > self._previous_steps // interval

    def _save_state(self, timeout: float) -> None:
        self.unsaved_copy = None
        self._state.save_checkpoints(self._state.create_checkpoints(), timeout)
        self._next_save_time = time.monotonic() + self._state.config.checkpoint_seconds


class EventWriter(KVWriter):
    """Writes TensorBoard's scalars as one of a run's logs, so that a resume truncates them with the others."""

    def __init__(self, run_logger: RunLogger, first_step: int) -> None:
        self._run_logger = run_logger
        if run_logger.is_empty(EVENTS_LOG):
            self._append_event(file_version="brain.Event:2")
            # TensorBoard then drops the later steps of any other event file in the directory.
            self._append_event(step=first_step + 1, session_log={"status": "START"})

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        values = [
            {"tag": key, "simple_value": float(value)}
            for key, value in key_values.items()
            if isinstance(value, numbers.Real) and "tensorboard" not in (key_excluded[key] or ())
        ]
        self._append_event(step=step, summary=summary_pb2.Summary(value=values))

    def _append_event(self, **fields: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), **fields)
        RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
        self._run_logger.append(EVENTS_LOG, record.getvalue())
