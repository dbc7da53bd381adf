"""The adapter, recorder and serializer of REINFORCE."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from flappy_agents.sb3.adapter import AlgorithmAdapter
from flappy_agents.sb3.advice import ADVICE_FIELDS
from flappy_agents.sb3.recorder import Recorder
from flappy_agents.sb3.serializer import ModelSerializer, State
from flappy_agents.shallow.config import ReinforceConfig
from flappy_agents.shallow.policy import ShallowPolicy
from flappy_agents.shallow.reinforce import HYPERPARAMETERS, REINFORCE
from flappy_agents.storage.checkpoint import Arrays


class ReinforceRecorder(Recorder):
    """Logs each batch's episodes, and each update's metrics."""

    model: REINFORCE

    def get_pending_totals(self) -> tuple[float, float]:
        return 0, 0  # between batches the envs hold only scores that are already logged

    def _on_rollout_start(self) -> None:
        if self.model.metrics:
            self.log_update(self.model.metrics)
            self.model.metrics = {}

    def _on_rollout_end(self) -> None:
        batch = self.locals["batch"]
        digits = (batch.actions[np.argsort(batch.episodes, kind="stable")] + np.uint8(ord("0"))).tobytes().decode()
        lengths = np.bincount(batch.episodes)
        actions = [digits[end - length : end] for end, length in zip(lengths.cumsum(), lengths, strict=True)]
        self.run_logger.add_episodes(batch.final_infos, self.model.num_timesteps, actions)
        # This precedes the update, so the current weights are those that played.
        scores = [info["episode"]["r"] if self.run_logger.can_win else info["score"] for info in batch.final_infos]
        self.log_score(sum(scores) / len(scores))


class ReinforceSerializer(ModelSerializer):
    """Adds the generator that samples actions. No episode is in progress between updates."""

    def state_dict(self) -> State:
        arrays, metadata = super().state_dict()
        return arrays, metadata | {"rng": self.model.rng.bit_generator.state}

    def load_state_dict(self, arrays: Mapping[str, Arrays], metadata: Mapping[str, Any]) -> None:
        super().load_state_dict(arrays, metadata)
        self.model.rng.bit_generator.state = metadata["rng"]


class ReinforceAdapter(AlgorithmAdapter[ReinforceConfig]):
    """Builds `REINFORCE` with `ShallowPolicy`."""

    recorder_class = ReinforceRecorder
    serializer_class = ReinforceSerializer

    def get_policy_spec(self, observation_space: spaces.Box) -> tuple[type[ShallowPolicy], dict[str, Any]]:
        config = self.config
        kwargs = {"hidden": config.hidden, "activation": config.activation, "init": config.init, "critic": False}
        return ShallowPolicy, kwargs

    def create_model(self, **kwargs: Any) -> REINFORCE:
        settings = {name: getattr(self.config, name) for name in (*HYPERPARAMETERS, *ADVICE_FIELDS)}
        return REINFORCE(**kwargs | settings)
