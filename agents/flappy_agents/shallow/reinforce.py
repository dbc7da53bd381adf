"""REINFORCE as an SB3 algorithm."""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from flappy_agents.errors import require_finite
from flappy_agents.fields import validate_fields
from flappy_agents.sb3.advice import AdviceMixin
from flappy_agents.sb3.vec_env import step_active_envs
from flappy_agents.shallow.config import ReinforceConfig
from flappy_agents.shallow.forward_backward import DenseForwardBackward, SparseForwardBackward
from flappy_agents.shallow.gradient import RolloutBatch, compute_advantages, compute_logit_gradients, sample_actions
from flappy_agents.shallow.policy import REPLACED_ARGUMENTS, ShallowCnnPolicy, ShallowPolicy
from flappy_gym import validation

OPTIMIZERS: dict[str, tuple[type[torch.optim.Optimizer], dict[str, Any]]] = {
    "rmsprop": (torch.optim.RMSprop, {"alpha": 0.99, "eps": 1e-5}),
    "sgd": (torch.optim.SGD, {}),
    "adam": (torch.optim.Adam, {"fused": True}),
}
GRADIENT_FIELDS = ("gamma", "log_barrier", "gradient_weight", "returns", "baseline")
HYPERPARAMETERS = ("games_per_update", "optimizer", "l2", *GRADIENT_FIELDS)


class REINFORCE(AdviceMixin):
    """The policy gradient of Williams (1992), over complete episodes played in parallel.

    It runs on the CPU. `learn` stops after the update that reaches `total_timesteps`. At each step, callbacks
    see `active_indices` (the envs whose episodes continue) and their `actions`, `rewards`, `dones` and `infos`.

    Args:
        policy: "ShallowPolicy" (also "MlpPolicy"), "CnnPolicy", or any actor-critic policy class.
        env: An env or VecEnv with `Discrete(2)` actions, or an id.
        learning_rate: A rate, or a function of the remaining progress.
        games_per_update: Gradients are summed over this many episodes, played `n_envs` at a time.
        gamma: The discount.
        optimizer: "rmsprop", "sgd" or "adam".
        l2: The coefficient of weight decay.
        log_barrier: The coefficient of a bonus, the mean of log p and log(1 - p), that maintains exploration.
            Unlike an entropy bonus, its gradient does not vanish when the sigmoid saturates.
        gradient_weight: A step's weight, where a is the executed action and p' its probability after mixing.
            "log-likelihood" is the exact derivative, "a-minus-p" is a - p', "a-minus-p-unclipped" is Hee's a - p'
            with p' not clipped to 1, and "one-minus-p" is the thesis's 1 - p'. The last two are biased.
        returns: "full", or the thesis's "restarted" at every reward.
        baseline: Standardize returns across the "batch", or within each episode ("per-game") as the thesis does.
        device: "auto" or "cpu".
        **kwargs: SB3's `stats_window_size`, `tensorboard_log`, `policy_kwargs`, `verbose` and `seed`, and
            `AdviceMixin`'s `reward_clip`, `heuristic`, `advice_mode`, `influence`, `decay` and `rule`, which is
            "scale" by default.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "ShallowPolicy": ShallowPolicy,
        "MlpPolicy": ShallowPolicy,
        "CnnPolicy": ShallowCnnPolicy,
    }
    policy: ShallowPolicy
    _get_torch_save_params = OnPolicyAlgorithm._get_torch_save_params

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-4,
        games_per_update: int = 200,
        gamma: float = 0.99,
        optimizer: str = "rmsprop",
        l2: float = 0.0,
        log_barrier: float = 0.0,
        gradient_weight: str = "log-likelihood",
        returns: str = "full",
        baseline: str = "batch",
        *,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        validation.validate_choice("REINFORCE's device", str(device), ("auto", "cpu"))
        kwargs.setdefault("rule", "scale")
        super().__init__(policy, env, learning_rate, device="cpu", support_multi_env=True, **kwargs)
        self.games_per_update, self.gamma = games_per_update, gamma
        self.optimizer, self.l2, self.log_barrier = optimizer, l2, log_barrier
        self.gradient_weight, self.returns, self.baseline = gradient_weight, returns, baseline
        self.rng = np.random.default_rng(np.random.randint(2**31))  # so that SB3's global seed applies
        self.metrics: dict[str, float] = {}  # of the last update
        self._is_loading = not _init_setup_model
        if _init_setup_model:
            self._setup_model()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self.rng = np.random.default_rng(seed)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str = "REINFORCE",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        if self.env is None:
            raise ValueError("this model has no env to learn in: pass one to load(), or call set_env()")
        # Each episode starts with a reset. One more in `_setup_learn` would skip courses and change a resumed run.
        self._last_obs = np.empty(0)
        arguments = total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        total, callback = self._setup_learn(*arguments)
        self._initial_observations = self._last_obs if reset_num_timesteps else None
        callback.on_training_start(locals(), globals())
        while self.num_timesteps < total:
            callback.on_rollout_start()
            batch = self.collect_rollouts(callback)
            if batch is None:
                break
            callback.update_locals({"batch": batch})
            callback.on_rollout_end()
            self._update_current_progress_remaining(min(self.num_timesteps, total), total)
            self.train(batch)
            if log_interval and self._n_updates % log_interval == 0:
                self.dump_logs()
        callback.on_training_end()
        return self

    @torch.no_grad()
    def collect_rollouts(self, callback: BaseCallback) -> RolloutBatch | None:
        """Play `games_per_update` episodes. Returns None if a callback stops training first."""
        assert self.env is not None
        self.policy.set_training_mode(False)  # also for the backward pass, which must repeat these outputs
        self._forward_backward.reset()
        influence = self._get_influence("mixing")
        steps = []
        final_infos: list[Any] = [None] * self.games_per_update
        for first in range(0, self.games_per_update, self.n_envs):
            active_rows = active_indices = np.arange(min(self.n_envs, self.games_per_update - first))
            observations = self.env.reset() if self._initial_observations is None else self._initial_observations
            self._initial_observations = None
            while len(active_indices):
                logits = self._forward_backward.forward(observations, active_rows)
                advice, draws = self._get_advice(active_indices), self.rng.random(len(active_indices))
                actions = np.empty(len(active_indices), bool)
                sample_actions(logits, advice, influence, self.rule == "scale", draws, actions)
                observations, rewards, dones, infos = step_active_envs(self.env, active_indices, actions)
                episodes = first + active_indices
                steps.append((episodes, logits, advice.astype(np.int8), actions, rewards))
                self.num_timesteps += len(active_indices)
                callback.update_locals(locals())
                if not callback.on_step():
                    return None
                for row in dones.nonzero()[0].tolist():
                    final_infos[episodes[row]] = infos[row]
                active_rows = (~dones).nonzero()[0]
                active_indices = active_indices[active_rows]
        batch = RolloutBatch._make([*map(np.concatenate, zip(*steps, strict=True)), final_infos, influence])
        batch = batch._replace(rewards=self._transform_rewards(batch.rewards, batch.actions, batch.advice))
        self._update_info_buffer(final_infos)
        self._episode_num += len(final_infos)
        return batch

    def train(self, batch: RolloutBatch) -> None:
        """Make one update, and log its norms and the fraction of steps whose unclipped p' exceeds 1."""
        gradients, excess = compute_logit_gradients(batch, self.rule, self.gradient_weight)
        gradients *= compute_advantages(batch.rewards, batch.episodes, self.gamma, self.returns, self.baseline)
        if self.log_barrier:
            gradients += self.log_barrier * (0.5 - torch.from_numpy(batch.logits).sigmoid().numpy())
        self.policy.optimizer.zero_grad()
        self._forward_backward.backward(torch.from_numpy(-gradients).float())
        self._update_learning_rate(self.policy.optimizer)
        previous = {weight: weight.data.clone() for weight in self.policy.parameters() if weight.grad is not None}
        self.policy.optimizer.step()
        for number, (weight, old) in enumerate(previous.items(), 1):
            self.metrics[f"gradient_norm_{number}"] = float(torch.linalg.vector_norm(weight.grad))
            self.metrics[f"step_norm_{number}"] = float(torch.linalg.vector_norm(weight.data - old))
        if not np.isfinite(list(self.metrics.values())).all():
            for weight, old in previous.items():
                weight.data.copy_(old)
        require_finite(*self.metrics.values(), update=self._n_updates + 1)
        self.metrics["p_above_one"] = float(np.mean(excess > 0))
        self._n_updates += 1
        for name, value in self.metrics.items():
            self.logger.record(f"train/{name}", value)

    def dump_logs(self) -> None:
        self.logger.record("time/episodes", self._episode_num)
        OnPolicyAlgorithm.dump_logs(self)  # type: ignore[arg-type]

    def _setup_model(self) -> None:
        vars(self).update(validate_fields(ReinforceConfig, {name: getattr(self, name) for name in HYPERPARAMETERS}))
        self._require_two_actions("REINFORCE")
        self._setup_advice()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        kwargs = dict(self.policy_kwargs)
        if issubclass(self.policy_class, ShallowPolicy):
            ignored = REPLACED_ARGUMENTS if self._is_loading else ()  # older zips can hold these
            kwargs = {"critic": False} | {name: value for name, value in kwargs.items() if name not in ignored}
        optimizer_class, options = OPTIMIZERS[self.optimizer]
        if kwargs.setdefault("optimizer_class", optimizer_class) is not optimizer_class:
            options = {}
        options = options | ({"weight_decay": self.l2} if self.l2 else {}) | kwargs.get("optimizer_kwargs", {})
        kwargs["optimizer_kwargs"] = options
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **kwargs)  # type: ignore[assignment]
        is_sparse = getattr(self.policy, "supports_sparse_layer", False)
        self._forward_backward = (SparseForwardBackward if is_sparse else DenseForwardBackward)(self.policy)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_forward_backward", "_initial_observations", "_is_loading"]
