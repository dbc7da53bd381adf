"""The callback that saves, reports progress and ends a run."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stable_baselines3.common.callbacks import BaseCallback

from flappy_agents.training.state import TrainingState

REPORT_SECONDS = 0.5
# A row of progress.csv follows the last by this fraction of the steps so far, or by at most this many steps.
PROGRESS_FRACTION, MAX_PROGRESS_STEPS = 0.05, 10_000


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


class CheckpointCallback(BaseCallback):
    """Runs between updates, when the training state is consistent."""

    def __init__(
        self, state: TrainingState, signals: Sequence[int], on_progress: Callable[[Progress], None] | None
    ) -> None:
        super().__init__()
        self._state, self._signals, self._on_progress = state, signals, on_progress
        self._next_save_time = self._next_report_time = 0.0
        self._last_row_steps = state.steps

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        state, now = self._state, time.monotonic()
        steps, logger = state.steps, state.logger
        state.apply_curriculum(steps)
        fraction = state.config.compute_progress(steps, logger.episode_count)
        should_stop = fraction >= 1 or bool(self._signals)
        if steps - self._last_row_steps > (
            0 if should_stop else min(PROGRESS_FRACTION * steps, MAX_PROGRESS_STEPS)
        ):
            self._last_row_steps = steps
            logger.add_progress(steps, round(state.seconds, 3), *state.recorder.get_pending_totals())
        if should_stop or now >= self._next_save_time:
            state.save_checkpoint()
            self._next_save_time = time.monotonic() + state.config.checkpoint_seconds
        if should_stop or now >= self._next_report_time:
            self._next_report_time = now + REPORT_SECONDS
            logger.flush()
            if self._on_progress:
                self._on_progress(Progress(fraction, steps, logger.episode_count, logger.score_per_crash))
        if should_stop:
            raise StopTraining
