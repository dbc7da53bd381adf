"""Trained agents: a policy from a checkpoint, or any model with SB3's `predict`."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.utils import get_device

from flappy_agents.config.base import Config, parse_game_name
from flappy_agents.config.registry import create_adapter
from flappy_agents.errors import RunError
from flappy_agents.inference.actors import ActionFn
from flappy_agents.inference.export import export_checkpoint
from flappy_agents.inference.lineage import TrainingCourses, get_training_courses
from flappy_agents.inference.paths import resolve_checkpoint_path
from flappy_agents.sb3.adapter import get_policy_space, validate_device
from flappy_agents.sb3.logits import LogitFn, is_value_based, make_logit_fn
from flappy_agents.sb3.serializer import load_policy_weights
from flappy_agents.storage.checkpoint import Checkpoint


def load(agent: str | Path, checkpoint: str = "latest", device: str = "cpu") -> CheckpointAgent:
    """Load a trained agent. It never unpickles, and builds only the policy.

    Args:
        agent: A run directory, a checkpoint file, or a bundled agent's name.
        checkpoint: A run's "latest", "best", "worst" or "initial" weights.
        device: "cpu", "cuda" or "auto".

    Raises:
        RunError: The agent is missing or corrupt, or needs a plugin that is not loaded.
    """
    return CheckpointAgent(Checkpoint.read(resolve_checkpoint_path(agent, checkpoint), only="policy"), device)


class Agent:
    """Anything with SB3's `predict`, and the env that it plays.

    Attributes:
        env_id: The env's id. It is empty if unknown, which suffices for saliency.
        env_kwargs: The env's kwargs.
        policy: The model's SB3 policy, or None if it has none.
        config: The run's settings, or None for a model that was not trained in a run directory.
        training_courses: The fixed courses that evaluation leaves out.
    """

    config: Config | None = None

    def __init__(self, model: Any, env_id: str = "") -> None:
        self.env_id = env_id
        self.env_kwargs: dict[str, Any] = {}
        self.training_courses = TrainingCourses()
        policy = getattr(model, "policy", model)
        self.policy: Any = policy if hasattr(policy, "obs_to_tensor") else None
        self._model = model
        self._normalizer = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None

    def predict(
        self, observation: np.ndarray, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """SB3's `predict`, for one observation or a batch. The model's `VecNormalize` is applied first."""
        observation = self._normalize(observation)
        return self._model.predict(
            observation, state=state, episode_start=episode_start, deterministic=deterministic
        )

    def logits(self, observations: np.ndarray) -> np.ndarray:
        """Return the logit of the flap probability, or Q(flap) - Q(no flap), with shape (batch,).

        A recurrent model starts from its initial state. A model that exposes only `predict` gives Inf or -Inf.
        """
        if (logit_fn := self._make_logit_fn()) is None:
            actions = self.predict(observations, None, np.ones(len(observations), bool))[0]
            return np.where(np.ravel(actions), np.inf, -np.inf)
        if self.policy.training:
            self.policy.set_training_mode(False)
        return logit_fn(self._normalize(observations))

    def make_action_fn(self, env: Any, deterministic: bool, seed: int = 0) -> ActionFn:
        self._validate_env(env, deterministic)
        state, batch = None, np.empty(0)
        rng_state = torch.Generator().manual_seed(seed).get_state()

        def select_actions(observations: np.ndarray, indices: np.ndarray) -> np.ndarray:
            nonlocal state, batch, rng_state
            episode_start = np.full(len(observations if state is None else batch), not len(batch))
            rows: Any = slice(None)
            if state is None:
                batch = observations.copy()
            else:  # a recurrent state is opaque, so its batch keeps a row for each env whose episode is done
                batch[rows := indices] = observations
            if deterministic:
                actions, state = self.predict(batch, state, episode_start)
            else:
                with torch.random.fork_rng([]):
                    torch.set_rng_state(rng_state)
                    actions, state = self.predict(batch, state, episode_start, False)
                    rng_state = torch.get_rng_state()
            return np.asarray(actions).reshape(len(batch))[rows]

        return select_actions

    def _make_logit_fn(self) -> LogitFn | None:
        return make_logit_fn(self.policy)

    def _normalize(self, observations: np.ndarray) -> np.ndarray:
        return self._normalizer.normalize_obs(observations) if self._normalizer else observations

    def _validate_env(self, env: Any, deterministic: bool) -> None:
        if not deterministic and is_value_based(self.policy):
            raise RunError("a DQN has no action distribution to sample: its evaluation is greedy")
        if self.policy is not None:
            space = getattr(env, "single_observation_space", env.observation_space)
            if self.policy.observation_space.shape not in (space.shape, get_policy_space(space).shape):
                raise RunError(
                    f"the model takes observations of shape {self.policy.observation_space.shape}, and "
                    f"{self.env_id} returns {space.shape}: use the id, size and preprocess that it was trained with"
                )


class CheckpointAgent(Agent):
    """An agent from a checkpoint, which plays `gym.make(agent.env_id, **agent.env_kwargs)`."""

    config: Config

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.config = config = checkpoint.config
        parse_game_name(config.game)
        adapter = create_adapter(config)
        space: Any = gymnasium.make(config.env_id, **config.env_kwargs).observation_space
        with torch.random.fork_rng([]):  # initialization draws weights, which must not advance the caller's seed
            policy = adapter.create_policy(get_policy_space(space))
        load_policy_weights(policy, checkpoint.arrays["policy"])
        policy.to(get_device(validate_device(device))).set_training_mode(False)
        super().__init__(policy, config.env_id)
        self.env_kwargs, self.training_courses = config.env_kwargs, get_training_courses(checkpoint)
        self._checkpoint, self._adapter = checkpoint, adapter

    def predict(
        self, observation: np.ndarray, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """SB3's `predict`, for one observation or a batch. A DQN is always greedy."""
        if not self._is_memoryless():
            return super().predict(observation, state, episode_start, deterministic)
        is_batch = np.ndim(observation) > len(self.policy.observation_space.shape)
        draw = None if deterministic or is_value_based(self.policy) else np.random.random
        actions = _select_actions(self.logits(observation if is_batch else np.asarray(observation)[None]), draw)
        return actions if is_batch else actions.squeeze(0), None

    def make_action_fn(self, env: Any, deterministic: bool, seed: int = 0) -> ActionFn:
        if not self._is_memoryless():
            return super().make_action_fn(env, deterministic, seed)
        self._validate_env(env, deterministic)
        draw = None if deterministic else np.random.default_rng(seed).random
        logit_fn = self._adapter.make_logit_fn(self.policy)
        return lambda observations, _: _select_actions(logit_fn(observations), draw)

    def export(self, path: str | Path) -> None:
        """Write a .safetensors file for `load`, or a .zip for SB3's own `load`. Neither holds a local path."""
        export_checkpoint(self._checkpoint, self.policy, Path(path))

    def _make_logit_fn(self) -> LogitFn | None:
        return self._adapter.make_logit_fn(self.policy)  # for each call, since the function may cache the weights

    def _is_memoryless(self) -> bool:
        return self._make_logit_fn() is not None and not hasattr(self.policy, "lstm_hidden_state_shape")


def _select_actions(logits: np.ndarray, draw: Any) -> np.ndarray:
    flaps = logits > 0 if draw is None else draw(len(logits)) < torch.sigmoid(torch.from_numpy(logits)).numpy()
    return flaps.astype(np.int64)
