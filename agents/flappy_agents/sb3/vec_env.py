"""A Stable-Baselines3 VecEnv over the native vector env."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from stable_baselines3.common import env_util
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

import flappy_gym  # noqa: F401  (registers the ids)

type Info = dict[str, Any]
type LazyStepReturn = tuple[Any, np.ndarray, np.ndarray, Sequence[Info]]

# Arguments of SB3's `make_vec_env` that need a separate object for each env.
_SB3_NAMES = ("start_index", "wrapper_class", "wrapper_kwargs", "vec_env_cls", "vec_env_kwargs", "monitor_kwargs")


def make_vec_env(
    env_id: str | Callable[..., gymnasium.Env],
    n_envs: int = 1,
    seed: int | None = None,
    *,
    monitor_dir: str | Path | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Any:
    """SB3's `make_vec_env`, on the native vector env.

    Args:
        env_id: An id, or a function that returns an env.
        n_envs: The number of envs.
        seed: Env i gets the seed `seed + i`.
        monitor_dir: A directory in which to write every episode's return and length, for SB3's `load_results`.
        env_kwargs: The kwargs of `gym.make`. `render_mode` is "rgb_array" by default.
        **kwargs: More kwargs of `gym.make`, or SB3's other arguments, such as `wrapper_class`.

    Returns:
        A `FlappyVecEnv`. It is SB3's slower VecEnv for an `env_id` that has no native vector env, and with SB3's
        other arguments, which apply to single envs.
    """
    per_env = {name: value for name in _SB3_NAMES if (value := kwargs.pop(name, None))}
    if duplicates := sorted(kwargs.keys() & (env_kwargs or {}).keys()):
        raise TypeError(f"make_vec_env got {duplicates[0]!r} both directly and in env_kwargs")
    kwargs |= env_kwargs or {}
    spec = gymnasium.registry.get(str(env_id).rpartition(":")[2])
    if per_env or spec is None or not str(spec.vector_entry_point).startswith("flappy_gym."):
        directory = None if monitor_dir is None else str(monitor_dir)
        return env_util.make_vec_env(env_id, n_envs, seed, monitor_dir=directory, env_kwargs=kwargs, **per_env)
    kwargs.setdefault("render_mode", "rgb_array")
    envs = gymnasium.make_vec(spec.id, n_envs, autoreset_mode=AutoresetMode.SAME_STEP, **kwargs)
    env = FlappyVecEnv(envs, None if monitor_dir is None else Path(monitor_dir, "0"))
    if seed is not None:
        env.seed(seed)
    return env


class _Unset:
    """The value of an attribute that `set_attr` has created only in other envs."""


class LazyInfos(Sequence[Info]):
    """SB3's list of infos, over Gymnasium's dict of arrays."""

    def __init__(self, info: Info) -> None:
        self.info = info
        self.final_infos: dict[int, Info] = {}

    def __len__(self) -> int:
        return len(self.info["score"])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(position := range(len(self))[index], range):
            return [self[row] for row in position]
        return self.final_infos.get(position) or _build_infos(self.info, [position])[0]


class FlappyVecEnv(VecEnv):
    """Presents a Gymnasium vector env to SB3, and adds `Monitor`'s episode statistics.

    Args:
        envs: A flappy-gym vector env in same-step mode, under any vector wrappers.
        monitor_file: Where to write the episodes, as `Monitor`'s `filename`.

    Attributes:
        envs: The vector env.
        unwrapped_envs: The vector env without its wrappers.
        returns: The float64 return of each env's episode in progress.
        lengths: The int64 length of each.
        partial_env_count: Until the next `reset`, this many of the first envs report no episode statistics.
    """

    def __init__(self, envs: VectorEnv, monitor_file: str | Path | None = None) -> None:
        if (mode := envs.metadata.get("autoreset_mode")) is not AutoresetMode.SAME_STEP:
            raise ValueError(f"SB3 needs a vector env made with autoreset_mode='SameStep', not {mode}")
        self.envs = envs
        self.unwrapped_envs: Any = envs.unwrapped
        self._wrappers, inner = [], envs
        while isinstance(inner, VectorWrapper):
            self._wrappers.append(inner)
            inner = inner.env
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata["render_fps"] = envs.metadata["render_fps"]
        self.returns = np.zeros(self.num_envs)
        self.lengths = np.zeros(self.num_envs, np.int64)
        self.partial_env_count = 0
        self._indices = np.arange(self.num_envs)
        self._start_time = time.time()
        header: dict[str, float | str] = {"t_start": self._start_time, "env_id": str(envs.spec and envs.spec.id)}
        self._writer = None if monitor_file is None else ResultsWriter(str(monitor_file), header)

    def reset(self) -> np.ndarray:
        observations = self._reset_envs(dict(enumerate(self._options)), self._seeds)
        self.partial_env_count = 0
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, lazy_infos = self.step_lazy(self._actions)
        infos = _build_infos(lazy_infos.info, slice(None))
        for index, final_info in lazy_infos.final_infos.items():
            self.reset_infos[index], infos[index] = infos[index], final_info
        return observations, rewards, dones, infos

    def step_lazy(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, LazyInfos]:
        """Like `step`, but an env's info dict is built only if its episode ended or it is read."""
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        self.returns += rewards
        self.lengths += 1
        dones, infos = terminated | truncated, LazyInfos(info)
        if "final_info" in info:
            final_observations = info.pop("final_obs")
            infos.final_infos = self._finish_episodes(self._indices, dones, terminated, info.pop("final_info"))
            for index, final_info in infos.final_infos.items():
                final_info["terminal_observation"] = final_observations[index]
        return observations, rewards.astype(np.float32), dones, infos

    def step_some(self, indices: np.ndarray, actions: np.ndarray) -> LazyStepReturn:
        """Step only the envs in `indices` of an unwrapped native env, and start no episode."""
        observations, result = self.unwrapped_envs.step_some(indices, actions)
        self.returns[indices] += result.rewards
        self.lengths[indices] += 1
        dones = result.terminated | result.truncated
        infos = LazyInfos({"score": result.scores, "course": result.courses})
        if np.count_nonzero(dones):
            if self.unwrapped_envs.game.can_win:
                infos.info["won"] = result.won
            infos.final_infos = self._finish_episodes(indices, dones, result.terminated, infos.info)
        return observations, result.rewards, dones, infos

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return the statistics of the episodes in progress."""
        return {"returns": self.returns, "lengths": self.lengths}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore `state_dict`."""
        self.returns[:], self.lengths[:] = state["returns"], state["lengths"]

    def close(self) -> None:
        self.envs.close()
        if self._writer:
            self._writer.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        frames: Any = self.envs.render()
        return frames or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        selection = list(self._get_indices(indices))
        if attr_name in ("observation_space", "action_space"):
            return [getattr(self, attr_name)] * len(selection)
        wrapper = self._find_wrapper(attr_name)
        if inspect.ismethod(getattr(wrapper or self.unwrapped_envs, attr_name, None)):
            return [self._bind_method(attr_name, index) for index in selection]
        if wrapper:
            return [getattr(wrapper, attr_name)] * len(selection)
        values = self.unwrapped_envs.get_attr(attr_name)
        if any(values[index] is _Unset for index in selection):
            raise AttributeError(f"{attr_name} is not set in all of the envs {selection}")
        return [values[index] for index in selection]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if wrapper := self._find_wrapper(attr_name):
            self._require_all_envs(attr_name, indices)
            setattr(wrapper, attr_name, value)
            return
        try:
            values = list(self.unwrapped_envs.get_attr(attr_name))
        except AttributeError:
            values = [_Unset] * self.num_envs
        for index in self._get_indices(indices):
            values[index] = value
        self.unwrapped_envs.set_attr(attr_name, values)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name == "set_wrapper_attr":
            self.set_attr(*args, indices=indices)  # type: ignore[misc]
            return [True for _ in self._get_indices(indices)]
        if method_name == "get_wrapper_attr":
            return self.get_attr(*args, indices=indices)  # type: ignore[misc]
        if method_name == "has_wrapper_attr":
            return [self._has_env_attr(index, *args, **kwargs) for index in self._get_indices(indices)]
        if method_name == "reset":
            options = dict.fromkeys(self._get_indices(indices), kwargs.get("options") or {})
            observations = self._reset_envs(options, [kwargs.get("seed")] * self.num_envs)
            return [(observations[index], self.reset_infos[index]) for index in options]
        if method_name != "render" and (wrapper := self._find_wrapper(method_name)):
            self._require_all_envs(method_name, indices)
            return [getattr(wrapper, method_name)(*args, **kwargs)] * self.num_envs
        results = self.unwrapped_envs.call(method_name, *args, **kwargs)
        return [results[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        is_wrapped = wrapper_class is Monitor or any(isinstance(env, wrapper_class) for env in self._wrappers)
        return [is_wrapped for _ in self._get_indices(indices)]

    def _reset_envs(self, options: Mapping[int, Info], seeds: Any) -> np.ndarray:
        """Reset the envs whose indices are the keys of `options`, and return all observations."""
        groups: dict[frozenset[str], list[int]] = {}
        for index, env_options in options.items():
            names = frozenset(name for name, value in env_options.items() if value is not None)
            groups.setdefault(names, []).append(index)
        is_masked = max(map(len, groups.values())) < self.num_envs
        if is_masked and not self.unwrapped_envs.has_reset:
            self.envs.reset()  # the first reset cannot have a reset_mask
        for names, indices in groups.items():
            mask = np.isin(range(self.num_envs), indices)
            rows = [options[index if mask[index] else indices[0]] for index in range(self.num_envs)]
            batch_options: Info = {name: [row[name] for row in rows] for name in names}
            if is_masked:
                batch_options["reset_mask"] = mask
            observations, info = self.envs.reset(seed=seeds, options=batch_options)
            self.returns[indices] = self.lengths[indices] = 0
            for index, env_info in zip(indices, _build_infos(info, indices), strict=True):
                self.reset_infos[index] = env_info
        return observations

    def _bind_method(self, name: str, index: int) -> Callable[..., Any]:
        return lambda *args, **kwargs: self.env_method(name, *args, indices=index, **kwargs)[0]

    def _has_env_attr(self, index: int, name: str) -> bool:
        try:
            self.get_attr(name, index)
        except AttributeError:
            return False
        return True

    def _find_wrapper(self, name: str) -> VectorWrapper | None:
        return next((wrapper for wrapper in self._wrappers if hasattr(wrapper, name)), None)

    def _require_all_envs(self, name: str, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError(f"{name} belongs to a vector wrapper, so it applies to all envs, not to {indices}")

    def _finish_episodes(
        self, indices: np.ndarray, dones: np.ndarray, terminated: np.ndarray, info: Info
    ) -> dict[int, Info]:
        """Return the final info for each row that is done. Row i of each argument belongs to env `indices[i]`."""
        rows, seconds = dones.nonzero()[0], round(time.time() - self._start_time, 6)
        indices, final_infos = indices[rows], _build_infos(info, rows)
        columns = map(np.ndarray.tolist, (indices, terminated[rows], self.returns[indices], self.lengths[indices]))
        for final_info, index, is_terminated, episode_return, length in zip(final_infos, *columns, strict=True):
            final_info["TimeLimit.truncated"] = not is_terminated
            if index >= self.partial_env_count:
                final_info["episode"] = {"r": episode_return, "l": length, "t": seconds}
                if self._writer:
                    self._writer.write_row(final_info["episode"])
        self.returns[indices] = self.lengths[indices] = 0
        return dict(zip(rows.tolist(), final_infos, strict=True))


def step_active_envs(env: VecEnv, indices: np.ndarray, actions: np.ndarray) -> LazyStepReturn:
    """Step the envs in `indices`, and return a row for each. Only the unwrapped native env can skip the others."""
    if isinstance(env, FlappyVecEnv) and env.envs is env.unwrapped_envs:
        return env.step_some(indices, actions)
    all_actions = np.zeros(env.num_envs, np.int64)
    all_actions[indices] = actions
    observations: Any
    observations, rewards, dones, infos = env.step(all_actions)
    is_dict = isinstance(observations, dict)
    selected = {key: values[indices] for key, values in observations.items()} if is_dict else observations[indices]
    return selected, rewards[indices], dones[indices], [infos[index] for index in indices]


def _build_infos(info: Info, indices: Any) -> list[Info]:
    """Convert the rows `indices` of Gymnasium's dict of arrays to a newly allocated dict for each env."""
    pairs = zip(info["score"][indices].tolist(), info["course"][indices].tolist(), strict=True)
    infos = [{"score": score, "course": course, "TimeLimit.truncated": False} for score, course in pairs]
    for key, values in info.items():
        if key not in ("score", "course") and not key.startswith("_") and isinstance(values, np.ndarray):
            mask = info[f"_{key}"][indices].tolist() if f"_{key}" in info else [True] * len(infos)
            for row, value, is_present in zip(infos, values[indices].tolist(), mask, strict=True):
                if is_present:
                    row[key] = value
    return infos
