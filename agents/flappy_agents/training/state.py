"""Everything that a run holds in memory, and its checkpoints."""

import copy
import math
import time
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger

from flappy_agents.config.base import Config, interpolate
from flappy_agents.config.registry import create_adapter
from flappy_agents.errors import RunError, require_finite
from flappy_agents.inference.agent import Agent
from flappy_agents.inference.evaluation import evaluate
from flappy_agents.inference.paths import resolve_checkpoint_path
from flappy_agents.sb3.adapter import AlgorithmAdapter, StepSchedule, get_policy_space, validate_device
from flappy_agents.sb3.serializer import get_policy_weights, load_policy_weights
from flappy_agents.storage.atomic import is_held
from flappy_agents.storage.checkpoint import COURSES_KEY, LOGS_KEY, Checkpoint
from flappy_agents.storage.directory import EVALUATIONS_LOG, RunDirectory
from flappy_agents.storage.logs import RunLogger

VALIDATION_TICKS = 1_000
FIRST_VALIDATION_COURSE = 2**61  # far above the final evaluation's courses, and below those of training


class TrainingState:
    """A config's env, model and logs. Constructing it validates every setting, and writes nothing."""

    def __init__(self, config: Config, run: RunDirectory) -> None:
        self.config, self.run = config, run
        validate_device(config.device)
        adapter: AlgorithmAdapter[Config] = create_adapter(config)
        self.env = adapter.create_env()
        policy_class, policy_kwargs = adapter.get_policy_spec(get_policy_space(self.env.observation_space))  # type: ignore[arg-type]
        learning_rates = config.learning_rate, config.final_learning_rate
        self.model = adapter.create_model(
            policy=policy_class,
            policy_kwargs=policy_kwargs,
            env=self.env,
            learning_rate=StepSchedule(
                lambda: interpolate(*learning_rates, self.steps / config.decay_steps, config.decay_power)
            ),
            gamma=config.gamma,
            seed=config.seed,
            device=config.device,
        )
        # SB3 would give env i the seed s + i, so that runs with adjacent seeds shared their courses.
        self.env.seed(config.seed << 32)
        self.model.set_logger(Logger(None, []))
        self.logger = RunLogger(run, config.n_envs, self.env.unwrapped_envs.game.can_win)
        self.recorder = adapter.recorder_class(self.env, self.logger)
        self._serializer = adapter.serializer_class(self.model, self.env)
        self._courses = [] if config.course is None else [config.course]
        self._start_time, self._final_pipe_gap = time.monotonic(), config.get_active_settings().get("pipe_gap")
        self.apply_curriculum(0)

    @property
    def steps(self) -> int:
        """Env steps so far."""
        return self.model.num_timesteps if hasattr(self, "model") else 0  # SB3 evaluates schedules in __init__

    @property
    def seconds(self) -> float:
        """Training time so far, summed over resumes."""
        return round(time.monotonic() - self._start_time, 3)

    @property
    def fraction_complete(self) -> float:
        """From 0 to 1."""
        return self.config.compute_progress(self.steps, self.logger.episode_count)

    def get_totals(self) -> dict[str, float]:
        """Return the "training" entry of evaluation.json."""
        return {"steps": self.steps, "games": self.logger.episode_count, "seconds": self.seconds}

    def apply_curriculum(self, steps: int) -> None:
        """Set the gap of each env's next episode."""
        if (config := self.config).initial_pipe_gap is not None:
            gap = interpolate(config.initial_pipe_gap, self._final_pipe_gap, steps / config.pipe_gap_steps)
            self.env.unwrapped_envs.pipe_gap = round(gap)

    def evaluate_policy(self) -> dict[str, float]:
        """Add a row to evaluations.csv, rank the weights by it, and return its figures."""
        config, logger = self.config, self.logger
        self.recorder.prepare_checkpoint()
        was_training = self.model.policy.training
        self.model.policy.set_training_mode(False)
        agent = Agent(self.model.policy, config.env_id, config.env_kwargs, self._courses)
        agent.config = config
        max_ticks = config.validation_ticks or (config.eval_ticks if logger.can_win else VALIDATION_TICKS)
        result = evaluate(agent, config.validation_games, max_ticks, True, FIRST_VALIDATION_COURSE)
        self.model.policy.set_training_mode(was_training)
        figures = {"score": result.scores.mean(), "return": result.returns.mean()}
        if result.won is None:
            figures["crashes"] = result.crashed.sum()
        else:
            figures["win_rate"] = result.won.mean()
        if logger.is_empty(EVALUATIONS_LOG):
            self.recorder.extreme_scores.clear()  # these were training scores
        logger.add_row(EVALUATIONS_LOG, {"total_steps": self.steps, "games": logger.episode_count} | figures)
        self.recorder.rank_weights(figures["return" if logger.can_win else "score"])
        return figures

    def keep_weights(self) -> None:
        """Write the current weights as the checkpoint step-N."""
        self.recorder.prepare_checkpoint()
        arrays, metadata = {"policy": get_policy_weights(self.model.policy)}, {COURSES_KEY: self._courses}
        Checkpoint(self.config, arrays, metadata).write(
            self.run.get_checkpoint_path(f"step-{self.steps}"), math.inf
        )

    def load_initial_weights(self, agent: str) -> None:
        """Take another agent's weights, and its training courses."""
        source = Checkpoint.read(resolve_checkpoint_path(agent), only="policy")
        weights = create_adapter(self.config).complete_weights(self.model.policy, source.arrays["policy"])
        expected = get_policy_weights(self.model.policy)
        for name in expected | weights:
            shapes = [network[name].shape if name in network else "absent" for network in (weights, expected)]
            if shapes[0] != shapes[1]:
                raise RunError(f"start_from={agent!r}: parameter {name!r} is {shapes[0]}, and must be {shapes[1]}")
        load_policy_weights(self.model.policy, weights)
        self._courses = list(dict.fromkeys(self._courses + source.metadata[COURSES_KEY]))

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Continue from the run's latest checkpoint."""
        metadata = checkpoint.metadata
        self.apply_curriculum(metadata["num_timesteps"])
        self._serializer.load_state_dict(checkpoint.arrays, metadata)
        self.recorder.load_state_dict(metadata)
        self.logger.load_state_dict(checkpoint.arrays.get("logs", {}), metadata[LOGS_KEY])
        self.recorder.extreme_scores, self._courses = metadata[LOGS_KEY]["extremes"], metadata[COURSES_KEY]
        self._start_time = time.monotonic() - metadata["seconds"]

    def save_checkpoints(self, checkpoints: dict[str, Checkpoint], timeout: float = math.inf) -> None:
        """Write the logs, and the result of `create_checkpoints`.

        A checkpoint that another process holds for `timeout` seconds, and those after it, wait for the next call.
        """
        self.logger.flush(durable=True)
        weights = checkpoints["latest"].arrays["policy"].values()
        require_finite(*(np.abs(array).max(initial=0) for array in weights), update=self.model._n_updates)
        for name, checkpoint in checkpoints.items():
            try:
                checkpoint.write(path := self.run.get_checkpoint_path(name), timeout)
            except OSError as error:
                if is_held(error, path):
                    return
                raise
            self.recorder.unsaved_weights.pop(name, None)

    def create_checkpoints(self, should_copy: bool = False) -> dict[str, Checkpoint]:
        """Return the latest checkpoint, which by default shares the model's memory, and any other that changed."""
        self.recorder.prepare_checkpoint()
        arrays, metadata = self._serializer.state_dict()
        if should_copy:
            arrays = copy.deepcopy(arrays)
        else:
            self.logger.flush()
        arrays["logs"], logs = self.logger.state_dict()
        logs["extremes"] = self.recorder.extreme_scores
        metadata |= self.recorder.state_dict() | {LOGS_KEY: copy.deepcopy(logs), "seconds": self.seconds}
        unscored: Any = {"policy": arrays["policy"]}, {}
        contents = self.recorder.unsaved_weights | ({} if self.steps else {"initial": unscored})
        contents["latest"] = arrays, metadata
        if not self.recorder.extreme_scores:
            contents |= {"best": unscored, "worst": unscored}
        return {
            name: Checkpoint(self.config, groups, values | {COURSES_KEY: self._courses})
            for name, (groups, values) in contents.items()
        }
