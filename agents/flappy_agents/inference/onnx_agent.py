"""Agents in ONNX files. They run on NumPy through ONNX's own evaluator, without torch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from gymnasium.spaces import Discrete
from onnx.reference import ReferenceEvaluator
from threadpoolctl import ThreadpoolController

from flappy_agents.errors import RunError, prefix_errors
from flappy_agents.inference.actors import (
    ActionFn,
    TrainingCourses,
    get_game_name,
    reduce_logits,
    require_compatible_env,
    select_actions,
)

BATCH_SIZE = 128  # bounds the memory of a convolution
# The metadata's keys. `env_id` is text, and the others are JSON.
ENV_ID_KEY, JSON_KEYS = "env_id", ("env_kwargs", "training_courses", "is_value_based")

_THREAD_POOLS = ThreadpoolController().select(user_api="blas")


class OnnxAgent:
    """A network from a batch of observations to logits of shape (batch, actions), and the env that it plays.

    It has the attributes and methods of `Agent`. Its `policy` and `config` are None.
    """

    policy = config = None

    def __init__(self, path: Path) -> None:
        try:
            model = onnx.load_model_from_string(path.read_bytes())
            onnx.checker.check_model(model)
            self._evaluator: Any = ReferenceEvaluator(model)
            (source,), (target,) = model.graph.input, model.graph.output
            self._input_name, input_type = source.name, source.type.tensor_type
            self._dtype = onnx.helper.tensor_dtype_to_np_dtype(input_type.elem_type)
            self._shape = tuple(dimension.dim_value for dimension in input_type.shape.dim[1:])
            _, action_count = target.type.tensor_type.shape.dim
            self._action_space = Discrete(action_count.dim_value or 1)
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            values = [json.loads(metadata.get(key, "{}"), object_hook=_decode_range) for key in JSON_KEYS]
        except (DecodeError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            expected = "an ONNX network from a batch of observations to logits"
            raise RunError(f"{path} is corrupt, or is not {expected} ({error})") from None
        self.env_id, (self.env_kwargs, courses, self._is_value_based) = metadata.get(ENV_ID_KEY, ""), values
        with prefix_errors(path):
            self.training_courses = TrainingCourses(courses)
            if self.env_id:
                get_game_name(self.env_id)

    def predict(
        self, observation: np.ndarray, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """SB3's `predict`, for one observation or a batch."""
        rng = None if deterministic or self._is_value_based else np.random
        actions = select_actions(self._compute_logits(observation), rng)
        return actions.reshape(np.shape(observation)[: -len(self._shape)]), None

    def logits(self, observations: np.ndarray) -> np.ndarray:
        """Return what `Agent.logits` does."""
        return reduce_logits(self._compute_logits(observations))

    def make_action_fn(self, env: Any, deterministic: bool, seed: int = 0) -> ActionFn:
        if not deterministic and self._is_value_based:
            raise RunError("a DQN has no action distribution to sample: its evaluation is greedy")
        require_compatible_env(self, env, self._shape, self._action_space)
        rng = None if deterministic else np.random.default_rng(seed)
        return lambda observations, _: select_actions(self._compute_logits(observations), rng)

    def _compute_logits(self, observations: np.ndarray) -> np.ndarray:
        observations = np.asarray(observations)
        if observations.shape[-len(self._shape) :] != self._shape:
            raise RunError(f"the model takes observations of shape {self._shape}, not {observations.shape}")
        converted = observations.astype(self._dtype, copy=False)
        if converted is not observations and self._dtype.kind in "iu" and (converted != observations).any():
            raise RunError(
                f"the model takes {self._dtype} observations, and these {observations.dtype} ones do not fit"
            )
        rows = converted.reshape(-1, *self._shape)
        batches = (rows[start : start + BATCH_SIZE] for start in range(0, len(rows), BATCH_SIZE))
        with _THREAD_POOLS.limit(limits=1):  # BLAS threads spin, which on a busy CPU is many times slower
            return np.concatenate([self._evaluator.run(None, {self._input_name: batch})[0] for batch in batches])


def format_metadata(actor: Any, is_value_based: bool) -> dict[str, str]:
    """Return the metadata that `OnnxAgent` reads. `gym.make` takes the JSON form of `env_kwargs` as it is."""

    def encode_range(value: object) -> object:
        if not isinstance(value, range):
            raise RunError(f"env_kwargs can store text, numbers and ranges, not {value!r}")
        return {"$range": [value.start, value.stop, value.step]}

    env_kwargs = {name: value for name, value in actor.env_kwargs.items() if name != "course"}
    values = zip(JSON_KEYS, (env_kwargs, actor.training_courses.sets, is_value_based), strict=True)
    return {ENV_ID_KEY: actor.env_id} | {key: json.dumps(value, default=encode_range) for key, value in values}


def _decode_range(value: dict[str, Any]) -> object:
    """Reject the other tags of `decode_keyword`, with which a file could import a module."""
    if tags := [key for key in value if key.startswith("$") and key != "$range"]:
        raise ValueError(f"its metadata has the tag {tags[0]!r}")
    return range(*value["$range"]) if "$range" in value else value
