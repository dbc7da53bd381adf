"""The adapter, recorder and serializer of PPO."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space

from flappy_agents.config.base import interpolate
from flappy_agents.errors import RunError
from flappy_agents.features import MIN_IMAGE_SIDE
from flappy_agents.ppo.algorithm import LOOP_FIELDS, PPO
from flappy_agents.ppo.config import MUON_FIELDS, PPOConfig
from flappy_agents.ppo.features import (
    PlayerCenteredFeatures,
    TrackingFeatures,
    find_player_column,
    require_frame_stack,
)
from flappy_agents.ppo.policy import CnnPolicy, DensePolicy
from flappy_agents.ppo.update import METRIC_NAMES, Transitions
from flappy_agents.sb3.adapter import AlgorithmAdapter, StepSchedule
from flappy_agents.sb3.advice import ADVICE_FIELDS
from flappy_agents.sb3.recorder import Recorder
from flappy_agents.sb3.serializer import RolloutSerializer, State, get_policy_weights, load_policy_weights
from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_agents.storage.checkpoint import Arrays
from flappy_agents.storage.directory import UPDATES_LOG
from flappy_gym import resources

_LOSS_FIELDS = ("clip_range", "ent_coef", "vf_coef", "max_grad_norm")
SB3_FIELDS = ("n_steps", "batch_size", "n_epochs", "gae_lambda", *_LOSS_FIELDS)
EXTENSION_FIELDS = ("optimizer", *LOOP_FIELDS, *ADVICE_FIELDS)


class PPORecorder(Recorder):
    """Logs each episode without its actions, which would take more space than all else, and each update.

    An update's row has the counts of the rollout that it learned from, so it does not depend on when it finished.
    """

    model: PPO
    _score = np.nan  # until a rollout has ended

    def prepare_checkpoint(self) -> None:
        self.model.finish_update()
        self._log_finished_update()

    def _on_step(self) -> bool:
        if (dones := self.locals["dones"]).any():
            infos = [self.locals["infos"][index] for index in np.flatnonzero(dones).tolist()]
            self.run_logger.add_episodes([info for info in infos if "episode" in info], self.num_timesteps)
        return True

    def _on_rollout_start(self) -> None:
        self.run_logger.env_count = self.env.num_envs - self.env.partial_env_count
        if self.model.pending_transitions is not None or "train/loss" in self.logger.name_to_value:
            self._counts = {"games": self.run_logger.episode_count, "total_steps": self.model.num_timesteps}
            self._log_finished_update()
            self.model.dump_logs()

    def _on_rollout_end(self) -> None:
        self._log_finished_update()
        self._score = self.compute_score()
        self.log_score(self._score, self.model.actor)

    def _log_finished_update(self) -> None:
        if "train/loss" in (values := self.logger.name_to_value):
            metrics = {name: values[f"train/{name}"] for name in METRIC_NAMES} | {self.score_column: self._score}
            self.run_logger.add_row(UPDATES_LOG, {"update": values["train/n_updates"], **self._counts, **metrics})
            self.logger.dump(self._counts["total_steps"])


class PPOSerializer(RolloutSerializer):
    """Adds the model's generator and restart pool, and the weights that collect the next rollout."""

    def state_dict(self) -> State:
        arrays, metadata = super().state_dict()
        if self.model.actor is not self.model.policy:
            arrays["actor"] = get_policy_weights(self.model.actor)
        if self.model.restart_pool:
            arrays["restarts"] = self.model.restart_pool.state_dict()
        return arrays, metadata | {"ppo_rng": self.model.rng.bit_generator.state}

    def load_state_dict(self, arrays: Mapping[str, Arrays], metadata: Mapping[str, Any]) -> None:
        super().load_state_dict(arrays, metadata)
        if "actor" in arrays:
            self.model.freeze_actor()
            load_policy_weights(self.model.actor, arrays["actor"])
        if self.model.restart_pool:
            self.model.restart_pool.load_state_dict(arrays["restarts"])
        self.model.rng.bit_generator.state = metadata["ppo_rng"]
        if pending := arrays.get("pending"):  # the checkpoint was saved before its update
            self.model.pending_transitions = Transitions(**{name: torch.tensor(pending[name]) for name in pending})


class PPOAdapter(AlgorithmAdapter[PPOConfig]):
    """Builds `PPO` with the config's network."""

    recorder_class = PPORecorder
    serializer_class = PPOSerializer

    def get_policy_spec(self, observation_space: spaces.Box) -> tuple[type[BasePolicy], dict[str, Any]]:
        config, shape = self.config, observation_space.shape
        kwargs: dict[str, Any] = {"net_arch": list(config.net_arch), "initial_logit": config.initial_logit}
        if config.network == "cnn":
            if not is_image_space(observation_space) or min(shape[1:]) < MIN_IMAGE_SIDE:
                raise RunError(
                    f"network='cnn' needs uint8 images of {MIN_IMAGE_SIDE} pixels a side, "
                    f"as from preprocess='dqn', not {observation_space.dtype} {shape}"
                )
            return CnnPolicy, kwargs
        if config.network == "dense":
            return DensePolicy, kwargs | {"centering_steps": config.centering_steps}
        env: Any
        with gymnasium.make(config.env_id, **config.env_kwargs) as env:
            require_frame_stack(config.network, env.observation_space)
            options = {"action_count": int(env.action_space.n)}
            if config.network == "centered":
                options["column"] = find_player_column(env.reset(seed=0)[0][-1])
            elif config.centering_steps and config.net_arch:
                options |= {"layer_size": kwargs["net_arch"].pop(0), "centering_steps": config.centering_steps}
            else:
                raise RunError("network='tracking' needs centering_steps above 0, and a layer in net_arch")
        extractor_class = PlayerCenteredFeatures if config.network == "centered" else TrackingFeatures
        return DensePolicy, kwargs | {
            "features_extractor_class": extractor_class,
            "features_extractor_kwargs": options,
        }

    def complete_weights(self, policy: Any, weights: Arrays) -> Arrays:
        """Give weights that were trained without input centering one that stays the identity."""
        prefix = "features_extractor.centering."
        identity = {name: array for name, array in get_policy_weights(policy).items() if prefix in name}
        frozen = {
            name: np.zeros_like(array) for name, array in identity.items() if name.endswith("remaining_steps")
        }
        return identity | frozen | weights

    def create_model(self, **kwargs: Any) -> PPO:
        config = self.config
        if (count := config.n_envs * config.n_steps) < 2:
            raise RunError("n_envs * n_steps must be at least 2")
        size = 3 * count * (kwargs["env"].observation_space.low.nbytes + 64)  # with its shuffled copies
        resources.require_memory(f"a rollout of n_envs * n_steps = {count:,} observations", size)
        if config.optimizer == "muon":
            kwargs["policy_kwargs"] |= {"optimizer_kwargs": {name: getattr(config, name) for name in MUON_FIELDS}}
        if config.device == "auto" and config.network != "cnn":
            kwargs["device"] = "cpu"  # with envs on the CPU, a small network is faster there
        model: Any = PPO(**{name: getattr(config, name) for name in (*SB3_FIELDS, *EXTENSION_FIELDS)}, **kwargs)
        coefficients = config.ent_coef, config.final_ent_coef
        model.ent_coef = StepSchedule(
            lambda: interpolate(*coefficients, model.num_timesteps / config.decay_steps, config.decay_power)
        )
        return model

    def create_stock_model(self, policy: DensePolicy, env: FlappyVecEnv) -> stable_baselines3.PPO:
        kwargs: dict[str, Any] = {"gamma": self.config.gamma, "gae_lambda": self.config.gae_lambda, "device": "cpu"}
        policy_class, kwargs["policy_kwargs"] = self.get_policy_spec(policy.observation_space)  # type: ignore[arg-type]
        model = stable_baselines3.PPO(policy_class, env, **kwargs)  # type: ignore[arg-type]
        model.policy.load_state_dict(policy.state_dict())
        return model
