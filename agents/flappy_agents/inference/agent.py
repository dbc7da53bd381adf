"""Trained agents: a policy from a checkpoint, or any model with SB3's `predict`."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule, get_device

from flappy_agents.config.base import Config, parse_game_name
from flappy_agents.config.registry import create_adapter
from flappy_agents.errors import RunError
from flappy_agents.inference.actors import (
    ActionFn,
    TrainingCourses,
    get_game_name,
    reduce_logits,
    require_compatible_env,
    select_actions,
)
from flappy_agents.inference.paths import ONNX_SUFFIX, PRETRAINED
from flappy_agents.sb3.adapter import get_policy_space, validate_device
from flappy_agents.sb3.logits import is_value_based, make_logit_fn
from flappy_agents.sb3.serializer import get_policy_weights, load_policy_weights
from flappy_agents.sb3.vec_env import make_vec_env
from flappy_agents.storage.atomic import atomic_write
from flappy_agents.storage.checkpoint import COURSES_KEY, SUFFIX, Checkpoint
from flappy_gym.games import get_game

# The attribute in which an exported SB3 model stores the keyword arguments of `Agent`, as JSON values.
ENV_ATTRIBUTE = "flappy_gym_env"


def load_checkpoint(path: Path, device: str) -> Agent:
    """Build only the policy of a checkpoint file."""
    source = Checkpoint.read(path, only="policy")
    config = source.config
    parse_game_name(config.game)
    space: Any = gymnasium.make(config.env_id, **config.env_kwargs).observation_space
    with torch.random.fork_rng([]):  # initialization draws weights, which must not advance the caller's seed
        policy = create_adapter(config).create_policy(get_policy_space(space))
    load_policy_weights(policy, source.arrays["policy"])
    policy.to(get_device(validate_device(device))).set_training_mode(False)
    result = Agent(policy, config.env_id, config.env_kwargs, source.metadata[COURSES_KEY])
    result.config = config
    return result


def load_sb3_zip(path: Path) -> Agent:
    """Unpickle the policy of any SB3 algorithm's zip."""
    try:
        data, parameters, _ = cast(Any, load_from_zip_file(path, device="cpu"))
        spaces = data["observation_space"], data["action_space"]
        policy = data["policy_class"](*spaces, ConstantSchedule(0), **data["policy_kwargs"])
        missing_keys, unexpected_keys = policy.load_state_dict(parameters["policy"], strict=False)
        # REINFORCE builds no critic, and selecting actions needs none.
        if keys := unexpected_keys + [key for key in missing_keys if "critic" not in key and "value" not in key]:
            raise KeyError(keys[0])
    except (KeyError, TypeError, ValueError, RuntimeError, ImportError) as error:
        raise RunError(f"cannot load {path} as an SB3 model: {error!r}") from None
    return Agent(policy, **data.get(ENV_ATTRIBUTE, {}))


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

    def __init__(
        self,
        model: Any,
        env_id: str = "",
        env_kwargs: dict[str, Any] | None = None,
        training_courses: Iterable = (),
    ) -> None:
        self.env_id, self.env_kwargs = env_id, env_kwargs or {}
        self.training_courses = TrainingCourses(training_courses)
        self._model, policy = model, getattr(model, "policy", model)
        self.policy: Any = policy if hasattr(policy, "obs_to_tensor") else None
        normalizer = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
        self._normalize = normalizer.normalize_obs if normalizer else np.asarray

    def predict(
        self, observation: np.ndarray, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """SB3's `predict`, for one observation or a batch. The model's `VecNormalize` is applied first."""
        if selection_fn := self._make_selection_fn(deterministic or is_value_based(self.policy), np.random):
            batch_shape = np.shape(observation)[: -len(self.policy.observation_space.shape)]
            return selection_fn(observation).reshape(batch_shape), None
        kwargs = {"state": state, "episode_start": episode_start, "deterministic": deterministic}
        return self._model.predict(self._normalize(observation), **kwargs)

    def logits(self, observations: np.ndarray) -> np.ndarray:
        """Return the logits, or a DQN's Q-values, with shape (batch, actions).

        With two actions the shape is (batch,): that of action 1 minus that of action 0. A recurrent model starts
        from its initial state. A model that exposes only `predict` has 0 for its action, and -Inf for the others.
        """
        if logit_fn := make_logit_fn(self.policy):
            logits = logit_fn(self._normalize(observations))
        else:
            actions = self.predict(observations, None, np.ones(len(observations), bool))[0]
            action_count = len(get_game(get_game_name(self.env_id)).actions) if self.env_id else 2
            logits = np.where(np.eye(action_count)[np.ravel(actions).astype(int)], 0, -np.inf)
        return reduce_logits(logits)

    def make_action_fn(self, env: Any, deterministic: bool, seed: int = 0) -> ActionFn:
        if not deterministic and is_value_based(self.policy):
            raise RunError("a DQN has no action distribution to sample: its evaluation is greedy")
        if self.policy:
            spaces = self.policy.observation_space.shape, self.policy.action_space
            require_compatible_env(self, env, *spaces, transpose=get_policy_space)
        if selection_fn := self._make_selection_fn(deterministic, np.random.default_rng(seed)):
            return lambda observations, _: selection_fn(observations)
        state, batch = None, np.empty(0)
        rng_state = torch.Generator().manual_seed(seed).get_state()

        def predict_actions(observations: np.ndarray, indices: np.ndarray) -> np.ndarray:
            nonlocal state, batch, rng_state
            episode_start = np.full(len(observations if state is None else batch), not len(batch))
            rows: Any = slice(None)
            if state is None:
                batch = observations.copy()
            else:  # a recurrent state is opaque, so its batch keeps a row for each env whose episode is done
                batch[rows := indices] = observations
            with torch.random.fork_rng([]):
                torch.set_rng_state(rng_state)
                actions, state = self.predict(batch, state, episode_start, deterministic)
                rng_state = torch.get_rng_state()
            return np.asarray(actions).reshape(len(batch))[rows]

        return predict_actions

    def export(self, path: str | Path) -> None:
        """Write the current weights as .safetensors for `load`, as .zip for SB3's own `load`, or as .onnx."""
        path, config, courses = Path(path), self.config, {COURSES_KEY: self.training_courses.sets}
        if path.suffix == ONNX_SUFFIX and self._normalize is np.asarray:
            from flappy_agents.inference.onnx_export import convert_to_onnx

            with atomic_write(path) as temporary_path:
                temporary_path.write_bytes(convert_to_onnx(self).SerializeToString())
            return
        if config is None or path.suffix not in (SUFFIX, ".zip"):
            formats = f"{SUFFIX}, .zip or {ONNX_SUFFIX}, and an SB3 model without VecNormalize to {ONNX_SUFFIX}"
            raise RunError(f"cannot export to {path.name}: a checkpoint exports to {formats}")
        if path.suffix == SUFFIX:
            if config.start_from not in PRETRAINED:  # a shared file must hold no local path
                config = dataclasses.replace(config, start_from=None)
            Checkpoint(config, {"policy": get_policy_weights(self.policy)}, courses).write(path)
            return
        kwargs = {name: value for name, value in config.env_kwargs.items() if name != "course"}
        with torch.random.fork_rng([]):
            model = create_adapter(config).create_stock_model(self.policy, make_vec_env(config.env_id, **kwargs))
        setattr(model, ENV_ATTRIBUTE, {"env_id": config.env_id, "env_kwargs": kwargs} | courses)
        with atomic_write(path) as temporary_path:
            model.save(temporary_path)

    def _make_selection_fn(self, deterministic: bool, rng: Any) -> Callable[[np.ndarray], np.ndarray] | None:
        """Return a faster equivalent of `predict` for a checkpoint's policy, unless that is recurrent."""
        is_eligible = self.config is not None and not hasattr(self.policy, "lstm_hidden_state_shape")
        if not is_eligible or (logit_fn := make_logit_fn(self.policy)) is None:
            return None
        return lambda observations: select_actions(logit_fn(observations), None if deterministic else rng)
