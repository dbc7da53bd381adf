"""Restarts shortly before recent crashes, which are too rare in a good agent's episodes to learn from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecTransposeImage

from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_agents.storage.checkpoint import Arrays
from flappy_gym.preprocess import HistoryOp

POOL_SIZE = 2000
# A restart is 4 to 23 steps before its crash, and lasts at least RESTART_INTERVAL steps.
SNAPSHOT_INTERVAL, SNAPSHOT_COUNT, RESTART_INTERVAL = 4, 6, 32
OUTCOME_DECAY = 0.9  # the weight that a state's earlier outcomes keep at each restart from it
PRIORITY_FLOOR = 0.01


class RestartPool:
    """The states that preceded the latest crashes, from which the first `env_count` envs of `env` restart.

    A crash is a termination without a win, or a negative reward other than that of each tick. A state is drawn by
    its learnability p (1 - p), where p is the fraction of its restarts that crashed (Rutherford et al., 2024). So
    few restarts go to the states that the agent has solved, or from which no action avoids the crash.
    """

    def __init__(self, env: Any, env_count: int) -> None:
        self._transposer = env if isinstance(env, VecTransposeImage) else None
        env = env.venv if self._transposer else env
        if not isinstance(env, FlappyVecEnv) or env.envs is not env.unwrapped_envs:
            raise ValueError(f"restart_fraction needs an env from make_vec_env without wrappers, not {env}")
        self.env, self._env_count = env, env_count
        envs: Any = env.unwrapped_envs
        self._min_tick_reward = min(envs.rewards["tick"], 0) * envs.frame_skip
        self._pool: Arrays = {}
        self._snapshots: list[Arrays] = []  # oldest first
        self._added_count = self._step_count = self._restart_step = 0
        self._episode_start_steps = np.zeros(env.num_envs, np.int64)
        self._restart_counts, self._crash_counts = np.zeros((2, POOL_SIZE))
        self._origin_rows = np.full(env_count, -1)  # the pool row that each env restarted from, until it crashes

    def restart_envs(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Restart the envs if that is due, and return all envs' observations. Call it between rollouts."""
        count = self.env.partial_env_count = self._env_count
        if not self._added_count or self._step_count - self._restart_step < RESTART_INTERVAL:
            return observations
        envs, rows = self.env.unwrapped_envs, self._draw_rows(rng)
        snapshot = envs.snapshot()
        for name, array in self._pool.items():
            snapshot[name][:count] = array[rows]
        envs.restore(snapshot)
        self._restart_step = self._step_count
        restarted = envs.core.observe(np.arange(count), np.full(count, HistoryOp.KEEP, np.uint8))
        if self._transposer:
            restarted = self._transposer.transpose_observations(restarted)
        return np.concatenate([restarted, observations[count:]])

    def record_state(self) -> None:
        """Call it before each step."""
        if self._step_count % SNAPSHOT_INTERVAL == 0:
            snapshot = self.env.unwrapped_envs.snapshot()
            del snapshot["kwargs"]  # every other array has a row for each env
            self._snapshots = [*self._snapshots, snapshot][-SNAPSHOT_COUNT:]

    def record_outcome(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[Any]) -> None:
        """Call it after each step."""
        has_crashed = rewards < np.float32(self._min_tick_reward * 1.001)  # a margin for the rounding of sums
        for index in np.flatnonzero(dones).tolist():
            has_crashed[index] = not (infos[index]["TimeLimit.truncated"] or infos[index].get("won"))
        is_outcome = has_crashed[: self._env_count] & (self._origin_rows >= 0)
        np.add.at(self._crash_counts, self._origin_rows[is_outcome], 1)
        self._origin_rows[is_outcome] = -1
        has_crashed[: self._env_count] = False  # a state that always crashes would otherwise fill the pool
        if has_crashed.any():
            for age, snapshot in enumerate(self._snapshots[-2::-1], 1):
                snapshot_step = (self._step_count // SNAPSHOT_INTERVAL - age) * SNAPSHOT_INTERVAL
                if (is_in_episode := has_crashed & (self._episode_start_steps <= snapshot_step)).any():
                    self._add_to_pool(snapshot, np.flatnonzero(is_in_episode))
        self._step_count += 1
        self._episode_start_steps[dones] = self._step_count

    def state_dict(self) -> Arrays:
        """Return everything that determines future restarts."""
        groups: dict[object, Arrays] = {"pool": self._pool, **dict(enumerate(self._snapshots))}
        state = {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}
        counters = np.array([self._added_count, self._step_count, self._restart_step])
        return state | self._get_statistics() | {"counters": counters}

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore `state_dict`."""

        def read_group(group: object) -> Arrays:
            prefix = f"{group}/"
            return {key.removeprefix(prefix): np.array(state[key]) for key in state if key.startswith(prefix)}

        self._pool, self._snapshots = read_group("pool"), list(filter(None, map(read_group, range(SNAPSHOT_COUNT))))
        self._added_count, self._step_count, self._restart_step = state["counters"].tolist()
        for name, array in self._get_statistics().items():
            array[:] = state[name]

    def _get_statistics(self) -> Arrays:
        return {
            "episode_start_steps": self._episode_start_steps,
            "restart_counts": self._restart_counts,
            "crash_counts": self._crash_counts,
            "origin_rows": self._origin_rows,
        }

    def _draw_rows(self, rng: np.random.Generator) -> np.ndarray:
        size = min(self._added_count, POOL_SIZE)
        crash_rates = self._crash_counts[:size] / self._restart_counts[:size]
        priorities = crash_rates * (1 - crash_rates) + PRIORITY_FLOOR
        self._origin_rows = rows = rng.choice(size, self._env_count, p=priorities / priorities.sum())
        draw_counts = np.bincount(rows, minlength=POOL_SIZE)
        self._crash_counts *= (decay := OUTCOME_DECAY**draw_counts)
        self._restart_counts = self._restart_counts * decay + draw_counts
        return rows

    def _add_to_pool(self, snapshot: Arrays, indices: np.ndarray) -> None:
        rows = (self._added_count + np.arange(len(indices))) % POOL_SIZE
        for name, array in snapshot.items():
            if name not in self._pool:
                self._pool[name] = np.zeros((POOL_SIZE, *array.shape[1:]), array.dtype)
            self._pool[name][rows] = array[indices]
        self._restart_counts[rows], self._crash_counts[rows] = 1, 0.5  # the highest priority
        self._origin_rows[np.isin(self._origin_rows, rows)] = -1
        self._added_count += len(indices)
