"""The hooks through which SB3 saves a run, reports its progress, logs to TensorBoard and stops."""

import io
import math
import numbers
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stable_baselines3.common.callbacks import EventCallback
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
        score: The recent score per crash, which counts episodes in progress.
    """

    fraction_complete: float
    steps: int
    episodes: int
    score: float


class StopTraining(Exception):
    """Returning False from `_on_step` exits before `_store_transition`, so a replay buffer would miss a step."""


class CheckpointCallback(EventCallback):
    """Runs between updates, when the training state is consistent.

    Attributes:
        unsaved_copy: Checkpoints that are newer than the files, to be saved after an exception in a rollout.
    """

    def __init__(
        self, state: TrainingState, signals: Sequence[int], on_progress: Callable[[Progress], None] | None
    ) -> None:
        super().__init__()
        self._state, self._signals, self._on_progress = state, signals, on_progress
        self._next_save_time = self._next_report_time = 0.0
        self._start_time, self._copy_seconds = time.monotonic(), 0.0
        self.unsaved_copy: dict[str, Checkpoint] | None = None

    def _on_rollout_start(self) -> None:
        state, now = self._state, time.monotonic()
        steps, logger, fraction = state.steps, state.logger, state.fraction_complete
        state.apply_curriculum(steps)
        should_stop = fraction >= 1 or bool(self._signals)
        if steps - logger.progress_steps > min(PROGRESS_FRACTION * steps, MAX_PROGRESS_STEPS):
            logger.add_progress(steps, state.seconds, state.recorder.get_pending_totals())
        if should_stop:
            self._save_state(math.inf)
        elif now >= self._next_save_time:
            self._save_state(PERIODIC_SAVE_TIMEOUT)
        elif self._copy_seconds <= COPY_SECONDS + COPY_FRACTION * (now - self._start_time):
            self.unsaved_copy = None  # frees its memory first
            self.unsaved_copy = state.create_checkpoints(should_copy=True)
            self._copy_seconds += time.monotonic() - now
        if fraction >= 1 and steps > logger.progress_steps:  # after the checkpoint, so a lengthened run drops it
            logger.add_progress(steps, state.seconds, state.recorder.get_pending_totals())
        if should_stop or now >= self._next_report_time:
            self._next_report_time = now + REPORT_SECONDS
            logger.flush()
            try:
                if self._on_progress:
                    self._on_progress(Progress(fraction, steps, logger.episode_count, logger.score_per_crash))
            except BaseException:
                if not should_stop:
                    self._save_state(math.inf)
                raise
        if should_stop:
            raise StopTraining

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
