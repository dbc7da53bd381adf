"""The PPO class: its arguments, and a low-overhead rollout loop. `learner` has its updates."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from flappy_agents.fields import validate_fields
from flappy_agents.ppo import update
from flappy_agents.ppo.buffer import AdviceRolloutBuffer
from flappy_agents.ppo.config import PPOConfig
from flappy_agents.ppo.learner import PPOLearner
from flappy_agents.ppo.muon import Muon
from flappy_agents.ppo.policy import CnnPolicy, DensePolicy
from flappy_agents.ppo.restarts import RestartPool
from flappy_agents.sb3.vec_env import FlappyVecEnv
from flappy_gym.heuristics import mix

LOOP_FIELDS = ("sample_fraction", "overlap", "restart_fraction")
POLICY_CLASSES = {"MlpPolicy": DensePolicy, "CnnPolicy": CnnPolicy}


class PPO(PPOLearner):
    """SB3's PPO, with faster loops for an env with Box observations and discrete actions. Its defaults are SB3's.

    For such an env, "MlpPolicy" is `DensePolicy` and "CnnPolicy" is this package's `CnnPolicy`, and
    `normalize_advantage` scales each rollout's advantages, where SB3 standardizes each minibatch's. Any other env,
    policy class or rollout buffer uses SB3's own loops, and of the arguments below only `optimizer`.

    Args:
        policy: "MlpPolicy", "CnnPolicy", or any policy that SB3's PPO takes.
        env: Any env or VecEnv. `flappy_agents.make_vec_env` is the fastest.
        *args: The other positional arguments of SB3's PPO.
        optimizer: "adam", or "muon" for `Muon`, whose options go in `policy_kwargs["optimizer_kwargs"]`.
        sample_fraction: Below 1, learn from this fraction of each rollout, drawn by absolute advantage.
        overlap: Run each update on a second thread while the next rollout is collected with the previous weights.
            The clip and `target_kl` are relative to the weights before each update (Hilton et al., 2021). The
            result does not depend on the number of cores. In a callback's `on_step`, `predict` and `save` wait for
            the update, but `policy` itself may be changing.
        restart_fraction: This fraction of the envs restarts shortly before recent crashes. Their episodes are
            partial, and are not logged. It needs an env from `flappy_agents.make_vec_env`, without wrappers.
        **kwargs: The keyword arguments of SB3's PPO and of `AdviceMixin`. Mixing learns from the executed action's
            probability under the mixture.

    Attributes:
        actor: The policy that collects the current rollout. With `overlap`, it is one update behind `policy`.
        pending_transitions: With `overlap`, the samples of the last rollout until their update starts.
        restart_pool: The states to restart from, or None without restarts.
        rng: The generator of actions and minibatches.

    Raises:
        ValueError: An argument is out of bounds, or does not apply to this env and policy.
    """

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        *args: Any,
        optimizer: Literal["adam", "muon"] = "adam",
        sample_fraction: float = 1.0,
        overlap: bool = False,
        restart_fraction: float = 0.0,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        validate_fields(PPOConfig, {"optimizer": optimizer})
        self.sample_fraction, self.overlap, self.restart_fraction = sample_fraction, overlap, restart_fraction
        self.restart_pool: RestartPool | None = None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")  # see _setup_model
            super().__init__(policy, env, *args, _init_setup_model=False, **kwargs)
        if optimizer == "muon":
            if self.policy_kwargs.get("optimizer_class", Muon) is not Muon:
                raise ValueError("optimizer='muon' conflicts with optimizer_class in policy_kwargs")
            self.policy_kwargs = self.policy_kwargs | {"optimizer_class": Muon}
        if _init_setup_model:
            if isinstance(policy, str) and self._supports_spaces():
                self.policy_class = POLICY_CLASSES.get(policy, self.policy_class)
            self._setup_model()

    def _supports_spaces(self) -> bool:
        is_discrete = isinstance(self.action_space, spaces.Discrete) and self.action_space.start == 0
        return is_discrete and isinstance(self.observation_space, spaces.Box)

    def _setup_model(self) -> None:
        validate_fields(
            PPOConfig, {name: getattr(self, name) for name in ("sample_fraction", "overlap", "restart_fraction")}
        )
        self._setup_advice()
        is_shared = self.policy_kwargs.get("share_features_extractor", True)
        if self._supports_spaces() and issubclass(self.policy_class, DensePolicy) and is_shared:
            self.rollout_buffer_class = self.rollout_buffer_class or AdviceRolloutBuffer
        self._uses_sb3_loops = self.rollout_buffer_class is not AdviceRolloutBuffer
        extensions = self.sample_fraction < 1, self.overlap, self.restart_fraction, self.reward_clip, self.heuristic
        if self._uses_sb3_loops and (any(extensions) or self.policy_kwargs.get("centering_steps")):
            raise ValueError(
                "sample_fraction, overlap, restart_fraction, centering_steps, reward_clip and heuristic need Box "
                "observations, Discrete actions, policy 'MlpPolicy' or 'CnnPolicy' with a shared extractor, "
                "and the default rollout_buffer_class"
            )
        if self._uses_sb3_loops and (rollout_size := self.n_steps * self.n_envs) % self.batch_size:
            message = f"batch_size={self.batch_size} does not divide n_steps * n_envs = {rollout_size}"
            warnings.warn(f"{message}, so the last minibatch of each epoch is smaller", stacklevel=3)
        super()._setup_model()
        self.actor = self.policy
        self._setup_restarts()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if reset_num_timesteps or not self.restart_pool or self.restart_pool.env is not self.get_env().unwrapped:  # type: ignore[union-attr]
            self._setup_restarts()
        return super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args)

    def _setup_restarts(self) -> None:
        if self.restart_fraction and self.env is not None:
            if self.n_envs == 1:
                raise ValueError("restart_fraction needs at least 2 envs, since one must play complete episodes")
            env_count = min(math.ceil(self.restart_fraction * self.n_envs), self.n_envs - 1)
            self.restart_pool = RestartPool(self.env, env_count)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self.rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        if self._uses_sb3_loops:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        rollout_buffer.reset()
        if pool := self.restart_pool:
            self._last_obs = pool.restart_envs(np.asarray(self._last_obs), self.rng)
        callback.on_rollout_start()
        step_env = env.step_lazy if isinstance(env, FlappyVecEnv) else env.step
        env_indices = np.arange(env.num_envs)
        with self._overlap_update():
            self.actor.set_training_mode(False)
            for n_steps in range(n_rollout_steps):  # callbacks read these local variables by SB3's names
                obs_tensor = torch.as_tensor(self._last_obs, device=self.device)
                logits, values = self._run_actor(obs_tensor)
                advice, influence = self._get_advice(env_indices), self._get_influence("mixing")
                actions, log_probs = self._sample_actions(logits, advice, influence)
                clipped_actions = actions
                if pool:
                    pool.record_state()
                new_obs, rewards, dones, infos = step_env(clipped_actions)
                if pool:
                    pool.record_outcome(rewards, dones, infos)
                self.num_timesteps += env.num_envs
                callback.update_locals(locals())
                if not callback.on_step():
                    self.actor = self.policy
                    return False
                rollout_buffer.observations[n_steps] = self._last_obs
                rollout_buffer.actions[n_steps, :, 0] = actions
                rollout_buffer.episode_starts[n_steps] = self._last_episode_starts
                rollout_buffer.values[n_steps] = values.numpy()[:, 0]
                rollout_buffer.log_probs[n_steps] = log_probs.numpy()
                rollout_buffer.advice[n_steps] = advice
                rollout_buffer.influences[n_steps] = influence
                rollout_buffer.rewards[n_steps] = self._transform_rewards(rewards, actions, advice)
                if dones.any():
                    self._finish_episodes(np.flatnonzero(dones).tolist(), infos, rollout_buffer.rewards[n_steps])
                self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            n_steps = rollout_buffer.pos = n_rollout_steps
            rollout_buffer.full = True
            values = self._run_actor(new_obs)[1]
            rollout_buffer.compute_returns_and_advantage(values, dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        self.actor = self.policy
        return True

    def _run_actor(self, observations: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, (batch, actions), and the values, (batch, 1), on the CPU."""
        with torch.inference_mode():
            logits, values = self.actor.compute_logits_and_values(torch.as_tensor(observations, device=self.device))
        return logits.cpu(), values.cpu()[:, None]

    def _sample_actions(
        self, logits: torch.Tensor, advice: np.ndarray, influence: float
    ) -> tuple[np.ndarray, torch.Tensor]:
        """Return the actions to execute and their log-probabilities."""
        probabilities = update.normalize_logits(logits).exp().numpy()
        if influence:
            probabilities[1] = mix(probabilities[1], advice, influence, self.rule)
            probabilities[0] = 1 - probabilities[1]
        tail_probabilities = probabilities[:0:-1].cumsum(0)
        actions = (self.rng.random(len(logits)) < tail_probabilities).sum(0)
        executed = probabilities[actions, np.arange(len(actions))].clip(min=update.MIN_PROBABILITY)
        return actions, torch.from_numpy(np.log(executed))

    def _finish_episodes(self, indices: list[int], infos: Sequence[Any], rewards: np.ndarray) -> None:
        """Count the episodes that ended, and add the value of each truncated one's last state to `rewards`."""
        first_logged_index = self.restart_pool.env.partial_env_count if self.restart_pool else 0
        self._episode_num += sum(index >= first_logged_index for index in indices)
        self._update_info_buffer([infos[index] for index in indices], np.ones(len(indices), bool))
        if truncated := [index for index in indices if infos[index].get("TimeLimit.truncated")]:
            values = self._run_actor(np.stack([infos[index]["terminal_observation"] for index in truncated]))[1]
            rewards[truncated] += self.gamma * values.numpy()[:, 0]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "restart_pool"]
