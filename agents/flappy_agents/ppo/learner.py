"""PPO's updates, which can overlap with the next rollout."""

import contextlib
import copy
import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.utils import explained_variance

from flappy_agents.errors import require_finite
from flappy_agents.ppo import update
from flappy_agents.ppo.buffer import AdviceRolloutBuffer
from flappy_agents.ppo.policy import DensePolicy
from flappy_agents.ppo.update import LossOptions, Transitions
from flappy_agents.sb3.advice import AdviceMixin

TARGET_KL_MARGIN = 1.5  # SB3's
MEASURED_SAMPLE_COUNT = 2048  # of each rollout, for input centering


class PPOLearner(AdviceMixin, stable_baselines3.PPO):
    """The base class of `PPO`, which sets and documents these attributes."""

    policy: DensePolicy
    actor: DensePolicy
    rollout_buffer: AdviceRolloutBuffer
    sample_fraction: float
    overlap: bool
    rng: np.random.Generator
    pending_transitions: Transitions | None = None
    _running_update: Future[tuple[list[float], int]] | None = None
    _uses_sb3_loops: bool

    def train(self) -> None:
        if self._uses_sb3_loops:
            return super().train()
        buffer = self.rollout_buffer
        variance_fraction = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        self.logger.record("train/explained_variance", variance_fraction)
        transitions = buffer.get_transitions()
        count = len(transitions.actions)
        if self.normalize_advantage:
            scale = transitions.advantages.std() + update.ADVANTAGE_EPSILON
            transitions = transitions._replace(advantages=transitions.advantages / scale)
        if self.sample_fraction < 1:
            count = max(round(count * self.sample_fraction), 1)
            quantiles = (self.rng.permutation(count) + self.rng.random()) / count
            self.pending_transitions = update.sample_by_advantage(transitions, torch.from_numpy(quantiles))
        else:
            self.pending_transitions = transitions.select(torch.from_numpy(self.rng.permutation(count)))
        if not self.overlap or self.num_timesteps >= self._total_timesteps:
            self._record_metrics(*self._run_epochs(*self._prepare_update()))

    def finish_update(self) -> None:
        """Apply a pending update now. The next rollout is the same as if the update had overlapped with it."""
        if self.pending_transitions is not None:
            self.freeze_actor()
            self._record_metrics(*self._run_epochs(*self._prepare_update()))

    def freeze_actor(self) -> None:
        """Collect the next rollout with a copy of the policy's current weights."""
        if not hasattr(self, "_policy_copy"):
            # Acting needs neither, and the distribution may hold a graph, which cannot be copied.
            omitted = (self.policy.optimizer, self.policy.action_dist)
            self._policy_copy = copy.deepcopy(self.policy, dict.fromkeys(map(id, omitted)))
        self._policy_copy.load_state_dict(self.policy.state_dict())
        self.actor = self._policy_copy

    @contextlib.contextmanager
    def _overlap_update(self) -> Iterator[None]:
        """Run a pending update on a second thread."""
        if self.pending_transitions is None:
            yield
            return
        self.freeze_actor()
        with ThreadPoolExecutor(1) as executor:
            self._running_update = future = executor.submit(self._run_epochs, *self._prepare_update())
            yield
        self._running_update = None
        self._record_metrics(*future.result())

    def _prepare_update(self) -> tuple[Transitions, list[np.ndarray], LossOptions]:
        """Take the pending transitions, and read the schedules and the generator on the calling thread."""
        transitions, self.pending_transitions = self.pending_transitions, None
        assert transitions is not None
        self._update_learning_rate(self.policy.optimizer)
        permutations = [self.rng.permutation(len(transitions.actions)) for _ in range(self.n_epochs - 1)]
        return transitions, permutations, self.get_loss_options()

    def get_loss_options(self) -> LossOptions:
        """Return the loss's hyperparameters at the current progress."""
        schedules: Any = self.clip_range, self.clip_range_vf
        clip_range, clip_range_vf = (fn and fn(self._current_progress_remaining) for fn in schedules)
        rule = self.rule if self.heuristic is not None and self.advice_mode == "mixing" else None
        ent_coef = self.ent_coef(self._current_progress_remaining) if callable(self.ent_coef) else self.ent_coef
        return LossOptions(clip_range, clip_range_vf, ent_coef, self.vf_coef, rule)

    def _run_epochs(
        self, transitions: Transitions, permutations: list[np.ndarray], options: LossOptions
    ) -> tuple[list[float], int]:
        """Return the means of `update.METRIC_NAMES`, and the number of epochs that were started.

        `transitions` are already shuffled for the first epoch.
        """
        transitions = Transitions._make(tensor.to(self.device) for tensor in transitions)
        sample, step_count = transitions.split(MEASURED_SAMPLE_COUNT)[0], self.n_steps * self.n_envs
        if self.policy.measure_inputs(sample.observations, sample.previous_actions, step_count) or self.overlap:
            transitions = update.recenter_on_policy(self.policy, transitions, options.rule)
        self.policy.set_training_mode(True)
        epochs = (
            transitions if order is None else transitions.select(torch.from_numpy(order).to(self.device))
            for order in (None, *permutations)
        )
        history, parameters, kl_index = [], list(self.policy.parameters()), update.METRIC_NAMES.index("approx_kl")
        for batch in (batch for epoch in epochs for batch in epoch.split(self.batch_size)):
            loss, metrics = update.compute_loss(self.policy, batch, options)
            history.append(metrics)
            if self.target_kl and metrics[kl_index] > TARGET_KL_MARGIN * self.target_kl:
                break
            self.policy.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
            self.policy.optimizer.step()
        epoch_count = math.ceil(len(history) / len(transitions.split(self.batch_size)))
        return torch.stack(history).mean(0).tolist(), epoch_count

    def _record_metrics(self, means: list[float], epoch_count: int) -> None:
        self._n_updates += epoch_count
        require_finite(*means, update=self._n_updates)
        for name, mean in zip(update.METRIC_NAMES, means, strict=True):
            self.logger.record(f"train/{name}", mean)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        options = self.get_loss_options()
        self.logger.record("train/clip_range", options.clip_range)
        if options.clip_range_vf is not None:
            self.logger.record("train/clip_range_vf", options.clip_range_vf)

    def _wait_for_update(self) -> None:
        """With `overlap`, a callback's `on_step` runs while the weights change."""
        if self._running_update:
            wait([self._running_update])

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        self._wait_for_update()
        return super().predict(*args, **kwargs)

    def get_parameters(self) -> dict[str, dict]:
        self._wait_for_update()
        return super().get_parameters()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "pending_transitions", "_running_update", "actor", "_policy_copy"]
