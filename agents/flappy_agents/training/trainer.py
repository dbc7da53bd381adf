"""Training into a run directory, for every algorithm."""

import contextlib
import math
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from flappy_agents.config.base import RESUMABLE, Config
from flappy_agents.config.registry import validate_config
from flappy_agents.errors import DivergedError, Interrupted, RunError
from flappy_agents.inference.evaluation import evaluate
from flappy_agents.inference.loading import load
from flappy_agents.progress import open_progress_bar
from flappy_agents.storage.atomic import write_json
from flappy_agents.storage.checkpoint import LOGS_KEY, Checkpoint
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.training.callbacks import CheckpointCallback, Progress, StopTraining, UserCallbacks
from flappy_agents.training.state import TrainingState

UNBOUNDED_TIMESTEPS = 2**62
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def train(
    config: Config,
    out: str | Path,
    resume: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    *,
    callback: BaseCallback | Sequence[BaseCallback] | None = None,
    progress: bool = False,
    overwrite: bool = False,
    stop_signals: Iterable[int] = (),
) -> dict[str, Any]:
    """Train into a run directory, and evaluate the result.

    Args:
        config: The settings, such as `PRESETS["flappy-ppo"].replace(seed=1)`.
        out: The run directory.
        resume: Continue a run that is already there from its last checkpoint, exactly as if it had not stopped.
        on_progress: Called about twice a second.
        callback: An SB3 callback or a list of them. If one returns False or raises, the run saves and stops after
            the current rollout's update.
        progress: Show a progress bar, in a terminal or a notebook.
        overwrite: Replace a run that is already in `out`.
        stop_signals: Signals that act as SIGINT and SIGTERM do.

    Returns:
        The content of evaluation.json. It has only the key "training" if `eval_games` is 0, or if a callback
        stopped the run, which then has no such file.

    Raises:
        ValueError: A setting is invalid, or `out` holds a run that cannot be used as requested.
        Interrupted: A signal stopped the run, after a checkpoint was saved.
        DivergedError: The network contains NaN or Inf. The last checkpoint is kept.
    """
    if resume and overwrite:
        raise RunError("resume and overwrite cannot both be True")
    run = RunDirectory(out)
    is_resumed = resume and run.exists()
    config = config.validate().replace() if is_resumed else validate_config(config)
    user_callbacks = UserCallbacks(callback, config.steps)
    with _configure_torch(config.threads), contextlib.ExitStack() as stack:
        state = TrainingState(config, run)
        if config.start_from is not None and not (is_resumed and run.get_checkpoint_path("latest").exists()):
            state.load_initial_weights(config.start_from)
        stack.enter_context(run.acquire_lock())
        if overwrite:
            run.remove_run()
        if resume and run.exists():
            _resume_run(state)
        else:
            run.require_unused()
        show_progress = stack.enter_context(open_progress_bar()) if progress else None

        def report_progress(status: Progress) -> None:
            if show_progress:
                phase = "  evaluating" if status.fraction_complete == 1 and config.eval_games else ""
                show_progress(status.fraction_complete, status.format_figures() + phase)
            if on_progress:
                on_progress(status)

        needs_training = state.fraction_complete < 1 or not run.is_finished()
        with _catch_signals([*STOP_SIGNALS, *stop_signals]) as signals:
            if needs_training:
                run.initialize(config)
                _run_training(state, user_callbacks, signals, report_progress)
            if state.fraction_complete < 1 and not signals:
                return {"training": state.get_totals()}
            summary = {"training": state.get_totals()} | _evaluate_run(state, signals)
        if needs_training:
            state.logger.close()  # all is saved, so a signal may now end a wait for a held file
        write_json(run.evaluation_file, summary)
        write_json(run.config_file, config.to_dict())  # a trained run's new settings apply only from here
        return summary


def _resume_run(state: TrainingState) -> None:
    """Check that the run can continue with the state's config, and load its latest checkpoint if it has one."""
    run, config = state.run, state.config
    path = run.get_checkpoint_path("latest")
    checkpoint = Checkpoint.read(path) if path.exists() else None
    if checkpoint and LOGS_KEY not in checkpoint.metadata:
        raise RunError(f"{path} holds only weights, so this run cannot resume", "pass it to --start-from instead")
    has_results = any(run.read_progress()) or run.get_checkpoint_path("best").exists() or run.is_finished()
    if has_results and not checkpoint:
        raise RunError(f"{path} is missing, so this run cannot resume")
    previous = checkpoint.config if checkpoint else run.read_config()
    for name, (old, new) in previous.get_differences(config).items():
        if name not in RESUMABLE:
            raise RunError(f"{run.path} was started with {name}={old!r}, and cannot resume with {new!r}")
    if checkpoint:
        state.load_checkpoint(checkpoint)
    for unit in ("steps", "games"):
        count, limit = state.get_totals()[unit], getattr(config, unit) or math.inf
        if limit < min(count, getattr(previous, unit) or math.inf):
            raise RunError(f"{run.path} has trained for {count} {unit}, and cannot resume with {unit}={limit}")


def _run_training(
    state: TrainingState, user_callbacks: UserCallbacks, signals: list[int], on_progress: Callable[[Progress], None]
) -> None:
    checkpointer = CheckpointCallback(state, lambda: bool(signals) or user_callbacks.has_stopped, on_progress)
    callbacks = [state.recorder, checkpointer, *([user_callbacks] if user_callbacks.callbacks else [])]
    try:
        state.model.learn(UNBOUNDED_TIMESTEPS, callbacks, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
    except StopTraining:
        pass
    except DivergedError as error:
        message = f"{error}: lower the learning rate. {state.run.path} keeps its last finite checkpoint"
        raise DivergedError(message) from None
    except BaseException:
        if checkpointer.unsaved_copy:
            state.save_checkpoints(checkpointer.unsaved_copy)
        raise
    if user_callbacks.error:
        raise user_callbacks.error
    user_callbacks.on_training_end()


def _evaluate_run(state: TrainingState, signals: list[int]) -> dict[str, Any]:
    def require_no_signal(_fraction: float = 0) -> None:
        if signals:
            raise Interrupted(signals[0], state.run.path)

    require_no_signal()
    if not (config := state.config).eval_games:
        return {}
    agent, is_greedy = load(state.run.path), not config.get_active_settings().get("eval_sampled")
    return evaluate(agent, config.eval_games, config.eval_ticks, is_greedy, 0, require_no_signal).summary()


def raise_malloc_threshold() -> None:
    """Make glibc keep freed memory. It cannot be undone, so only the CLI and sweep workers call this.

    glibc would return each update's temporaries to the system, and the next update would fault them in again.
    It keeps up to twice the largest block that it has seen freed, if that was under 32 MB.
    """
    np.empty(31 * 2**20, np.uint8)


@contextlib.contextmanager
def _configure_torch(thread_count: int) -> Iterator[None]:
    """Set torch's thread count and flush denormals to zero, and restore both on exit."""
    previous_count, was_flushing = torch.get_num_threads(), torch.tensor(1e-30).mul(1e-10).item() == 0
    torch.set_num_threads(thread_count)
    torch.set_flush_denormal(True)  # the optimizer's averages for dead units decay into slow denormals
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
        torch.set_flush_denormal(was_flushing)


@contextlib.contextmanager
def _catch_signals(numbers: Iterable[int]) -> Iterator[list[int]]:
    """Yield a list to which these signals are appended. Only the main thread can catch any."""
    received: list[int] = []
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                previous = signal.signal(number, lambda number, _: received.append(number))
                stack.callback(signal.signal, number, signal.SIG_DFL if previous is None else previous)
        yield received
