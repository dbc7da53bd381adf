"""The base classes of the wrappers."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper

from flappy_gym import validation
from flappy_gym.config import Info, Seed
from flappy_gym.heuristics import Heuristic, compute_influence
from flappy_gym.serialization import SerializableEnvSpec, decode_keyword


class DispatchingWrapper(RecordConstructorArgs, gymnasium.Wrapper):
    """A wrapper of a single env, whose constructor returns the equivalent vector wrapper for a vector env."""

    _vector_class: type[VectorWrapper]

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        return cls._wrap_vector_env(env, *args, **kwargs) if isinstance(env, VectorEnv) else super().__new__(cls)

    @classmethod
    def _wrap_vector_env(cls, env: VectorEnv, *args: Any, **kwargs: Any) -> VectorWrapper:
        return cls._vector_class(env, *args, **kwargs)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return SerializableEnvSpec.from_spec(super().spec)


def get_reset_mask(options: Info | None, num_envs: int) -> np.ndarray:
    return np.asarray((options or {}).get("reset_mask", np.ones(num_envs, bool)))


class AdviceMixin(RecordConstructorArgs):
    """The assignable attributes `influence`, `decay` and `episode_count`, and the read-only `heuristic`."""

    heuristic = property(lambda self: self._heuristic)

    def __init__(self, env: Any, heuristic: Heuristic, influence: float, decay: float, **kwargs: Any) -> None:
        self._heuristic = heuristic = decode_keyword(heuristic)
        kwargs |= {"heuristic": heuristic, "influence": influence, "decay": decay}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **kwargs)
        wrapper_class: Any = VectorWrapper if isinstance(env, VectorEnv) else gymnasium.Wrapper
        wrapper_class.__init__(self, env)
        self.influence, self.decay, self.episode_count = influence, decay, 0
        self._is_acting = np.ones(getattr(env, "num_envs", 1), bool)  # next-step autoreset ignores some actions

    @property
    def influence(self) -> float:
        return self._influence

    @influence.setter
    def influence(self, value: float) -> None:
        self._influence = validation.validate_float("influence", value, 0, 1)

    @property
    def decay(self) -> float:
        return self._decay

    @decay.setter
    def decay(self, value: float) -> None:
        self._decay = validation.validate_float("decay", value, 0, 1)

    def _compute_weight(self) -> float:
        return compute_influence(self._influence, self._decay, self.episode_count)


class VectorAdviceWrapper(AdviceMixin, VectorWrapper):
    """Counts the episodes of all envs toward the decay, and reports each step in `info` in any autoreset mode."""

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = get_reset_mask(options, self.num_envs)
        result = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        self._is_acting |= mask
        return result

    def _record_step(self, info: Info, entries: Info, done: np.ndarray) -> None:
        self.episode_count += int(np.count_nonzero(done))
        if "final_info" in info:  # same-step autoreset reports an episode's last step there
            _add_entries(info["final_info"], entries, done)
            _add_entries(info, entries, ~done)
        else:
            _add_entries(info, entries, self._is_acting)
            self._is_acting = ~done


def _add_entries(info: Info, entries: Info, mask: np.ndarray) -> None:
    if count := np.count_nonzero(mask):
        for key, values in entries.items():
            info[key], info["_" + key] = values if count == len(mask) else values * mask, mask.copy()
