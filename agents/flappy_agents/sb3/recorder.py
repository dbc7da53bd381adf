"""SB3 callbacks that log a run's episodes and updates."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from flappy_agents.errors import require_finite
from flappy_agents.sb3.serializer import State, get_policy_weights
from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_agents.storage.directory import EVALUATIONS_LOG, UPDATES_LOG
from flappy_agents.storage.logs import RunLogger

LOG_INTERVAL_STEPS = 10_000


class Recorder(BaseCallback):
    """The base class. A subclass passes episodes to `run_logger`, and calls `log_update` and `log_score`.

    Args:
        env: The training env.
        run_logger: The run's logs.

    Attributes:
        extreme_scores: The "best" and the "worst" training score so far.
        unsaved_weights: The weights and metadata of each, where they are newer than its checkpoint.
        score_column: The name of the training score in updates.csv.
    """

    score_column = "score_per_crash"

    def __init__(self, env: FlappyVecEnv, run_logger: RunLogger) -> None:
        super().__init__()
        self.env, self.run_logger = env, run_logger
        self.extreme_scores: dict[str, float] = {}
        self.unsaved_weights: dict[str, State] = {}
        if run_logger.can_win:
            self.score_column = "return"

    def get_pending_totals(self) -> tuple[float, float]:
        """Return the total score and return of the episodes in progress."""
        logged = slice(self.env.partial_env_count, None)
        return int(self.env.unwrapped_envs.get_scores()[logged].sum()), float(self.env.returns[logged].sum())

    def log_update(self, metrics: Mapping[str, float]) -> None:
        """Write a row of updates.csv, and dump the model's logger to TensorBoard."""
        model = self.model
        counts = {"update": model._n_updates, "games": self.run_logger.episode_count}
        self.run_logger.add_row(UPDATES_LOG, {**counts, "total_steps": model.num_timesteps, **metrics})
        model.dump_logs()

    def compute_score(self) -> float:
        """Return the recent score per crash. In a game with wins it is the mean return, or NaN before any."""
        figures = self.run_logger.advance_window(UPDATES_LOG, self.get_pending_totals())
        if self.run_logger.can_win:
            return figures["return"] if self.run_logger.episode_count else math.nan
        return figures["score"]

    def log_score(self, score: float, policy: torch.nn.Module | None = None) -> None:
        """Record the training score of `policy`, by default the model's. It ranks a run that has no evaluations."""
        self.logger.record("rollout/score_mean", score)
        if self.run_logger.is_empty(EVALUATIONS_LOG):
            self.rank_weights(score, policy)

    def rank_weights(self, score: float, policy: torch.nn.Module | None = None) -> None:
        """Keep the weights of `policy`, by default the model's, if `score` is the best or the worst so far."""
        for name, sign in (("best", 1), ("worst", -1)):
            if sign * score >= sign * self.extreme_scores.get(name, score):  # the later of equal scores wins
                metadata = {"score": score, "games": self.run_logger.episode_count}
                self.extreme_scores[name] = score
                self.unsaved_weights[name] = {"policy": get_policy_weights(policy or self.model.policy)}, metadata

    def prepare_checkpoint(self) -> None:
        """Complete any work that the model's state cannot be saved without. It must not change the run."""

    def state_dict(self) -> dict[str, Any]:
        """Return the JSON values that a resume needs."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore `state_dict` from a checkpoint's metadata."""

    def _on_step(self) -> bool:
        return True


class StepRecorder(Recorder):
    """For an algorithm whose callbacks see `actions`, `dones` and `infos` at each step, as SB3's do."""

    score_column = "score_per_game"

    def __init__(self, env: FlappyVecEnv, run_logger: RunLogger) -> None:
        super().__init__(env, run_logger)
        self._actions = [bytearray() for _ in range(env.num_envs)]
        self._action_codes = [chr(ord("0") + action).encode() for action in range(env.action_space.n)]  # type: ignore[attr-defined]
        self._loss = 0.0

    def get_metrics(self) -> dict[str, float]:
        """Return the algorithm's columns of updates.csv."""
        return {"loss": self._loss}

    def state_dict(self) -> dict[str, Any]:
        return {"actions": [actions.decode() for actions in self._actions], "loss": self._loss}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._actions = [bytearray(actions.encode()) for actions in state["actions"]]
        self._loss = state["loss"]

    def _on_rollout_start(self) -> None:
        values = self.logger.name_to_value
        self._loss = float(values.get("train/loss", values.get("train/policy_loss", self._loss)))
        require_finite(self._loss, update=self.model._n_updates)

    def _on_step(self) -> bool:
        for actions, action in zip(self._actions, self.locals["actions"].tolist(), strict=True):
            actions += self._action_codes[action]
        for index in np.flatnonzero(self.locals["dones"]).tolist():
            info = self.locals["infos"][index]
            self.run_logger.add_episodes([info], self.num_timesteps, [self._actions[index].decode()])
            self._actions[index].clear()
        if self.num_timesteps % LOG_INTERVAL_STEPS < self.env.num_envs:
            self.log_score(score := self.compute_score())
            self.log_update(self.get_metrics() | {self.score_column: score})
        return True
