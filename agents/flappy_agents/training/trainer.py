"""Training into a run directory, for every algorithm."""

import contextlib
import signal
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from flappy_agents.config.base import Config
from flappy_agents.config.presets import validate_config
from flappy_agents.errors import DivergedError, Interrupted
from flappy_agents.inference.agent import load
from flappy_agents.inference.evaluation import evaluate
from flappy_agents.storage.atomic import write_json
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.training.callbacks import CheckpointCallback, Progress, StopTraining
from flappy_agents.training.process import catch_signals, configure_torch
from flappy_agents.training.resume import get_training_totals, read_resume_checkpoint
from flappy_agents.training.state import TrainingState
from flappy_agents.training.tensorboard import EventWriter

UNBOUNDED_TIMESTEPS = 2**62
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def train(
    config: Config,
    out: str | Path,
    resume: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    *,
    stop_signals: Iterable[int] = (),
) -> dict[str, Any]:
    """Train into a run directory, and evaluate the result.

    Args:
        config: The settings, such as `PRESETS["flappy-ppo"].replace(seed=1)`.
        out: The run directory.
        resume: Continue a run that is already there from its last checkpoint, exactly as if it had not stopped.
        on_progress: Called about twice a second.
        stop_signals: Signals that act as SIGINT and SIGTERM do.

    Returns:
        The content of evaluation.json. It has only the key "training" if `eval_games` is 0.

    Raises:
        ValueError: A setting is invalid, or `out` holds a run that cannot be used as requested.
        Interrupted: A signal stopped the run, after a checkpoint was saved.
        DivergedError: The network contains NaN or Inf. The last checkpoint is kept.
    """
    run = RunDirectory(out)
    is_resumed = resume and run.exists()
    config = config.validate().replace() if is_resumed else validate_config(config)
    with configure_torch(config.threads), contextlib.ExitStack() as stack:
        state = TrainingState(config, run)
        if config.start_from is not None and not (is_resumed and run.get_checkpoint_path("latest").exists()):
            state.load_initial_weights(config.start_from)
        stack.enter_context(run.acquire_lock())
        totals = _prepare_run(state, resume)
        signal_stack = stack.enter_context(contextlib.ExitStack())
        signals = signal_stack.enter_context(catch_signals([*STOP_SIGNALS, *stop_signals]))
        if needs_training := totals is None:
            _run_training(state, signals, on_progress)
            totals = {"steps": state.steps, "games": state.logger.episode_count, "seconds": state.seconds}

        def require_no_signal(_fraction: float = 0) -> None:
            if signals:
                raise Interrupted(signals[0], f"stopped and saved: continue with --resume --out {run.path}")

        require_no_signal()
        summary: dict[str, Any] = {}
        if config.eval_games:
            is_sampled = config.eval_sampled and "eval_sampled" not in config.get_inactive_settings()
            result = evaluate(load(out), config.eval_games, config.eval_ticks, not is_sampled, 0, require_no_signal)
            summary = result.summary()
        summary["training"] = totals
        signal_stack.close()  # all is saved, so a signal may end a wait for a held file
        if needs_training:
            state.logger.close()
        write_json(run.evaluation_file, summary)
        write_json(run.config_file, config.to_dict())  # a trained run's new settings apply only from here
        return summary


def _prepare_run(state: TrainingState, resume: bool) -> dict[str, Any] | None:
    """Start or restore the run. If it needs no more training, change nothing and return its totals."""
    run, config = state.run, state.config
    if not (resume and run.exists()):
        run.require_unused()
    elif checkpoint := read_resume_checkpoint(run, config):
        totals = get_training_totals(checkpoint.metadata)
        evaluation = run.read_evaluation()
        if evaluation is not None and config.compute_progress(totals["steps"], totals["games"]) >= 1:
            return totals
        state.load_checkpoint(checkpoint)
        if evaluation is not None and "training" not in evaluation:  # format 1, which could not be seen as outdated
            write_json(run.evaluation_file, evaluation | {"training": totals})
    run.initialize(config)
    return None


def _run_training(
    state: TrainingState, signals: Sequence[int], on_progress: Callable[[Progress], None] | None
) -> None:
    state.model.logger.output_formats.append(EventWriter(state.logger, state.steps))
    checkpointer = CheckpointCallback(state, signals, on_progress)
    callbacks = [state.recorder, checkpointer]
    try:
        with contextlib.suppress(StopTraining):
            state.model.learn(UNBOUNDED_TIMESTEPS, callbacks, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
    except DivergedError as error:
        message = f"{error}: lower the learning rate. {state.run.path} keeps its last finite checkpoint"
        raise DivergedError(message) from None
    except BaseException:
        checkpointer.save_recent_state()
        raise
