"""SB3's DQN, with extensions that are each off by default."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import nn

from flappy_agents.dqn.config import MIN_EPSILON, DQNConfig
from flappy_agents.dqn.priority import PrioritizedReplayBuffer
from flappy_agents.errors import require_finite
from flappy_agents.fields import validate_fields
from flappy_agents.sb3.advice import AdviceMixin
from flappy_gym.heuristics import mix

EXTENSION_FIELDS = ("double_q", "advantage", "explore_flap", "boldest_eps", "orthogonal_init")


class TunedDQN(AdviceMixin, DQN):
    """DQN (Mnih et al., 2015). With none of its own arguments it learns as SB3's `DQN` does.

    Args:
        *args: The positional arguments of `DQN`.
        double_q: Double DQN (van Hasselt et al., 2016): the online network selects the next action, and the
            target network evaluates it.
        advantage: Advantage learning (Bellemare et al., 2016): lower an action's target by this fraction of its
            gap to the greedy action. One flap changes little, so the plain gap is below the network's error.
        explore_flap: Draw epsilon for each env, where SB3 draws once for all, and flap with this probability when
            exploring. A uniform random policy hits the ceiling. It needs two actions.
        boldest_eps: With `explore_flap`, final epsilons are spaced geometrically across envs up to this, as in
            Ape-X (Horgan et al., 2018). Low-epsilon envs produce long episodes, and high-epsilon envs cover
            off-policy states.
        orthogonal_init: Start from orthogonal weights, which preserve the signal of a sparse image.
        **kwargs: The keyword arguments of `DQN` and of `AdviceMixin`. The replay buffer stores the action that was
            executed, and the rule "scale" can only suppress a flap.
    """

    def __init__(
        self,
        *args: Any,
        double_q: bool = False,
        advantage: float = 0.0,
        explore_flap: float | None = None,
        boldest_eps: float | None = None,
        orthogonal_init: bool = False,
        **kwargs: Any,
    ) -> None:
        self.double_q, self.advantage, self.orthogonal_init = double_q, advantage, orthogonal_init
        self.explore_flap, self.boldest_eps = explore_flap, boldest_eps
        super().__init__(*args, **kwargs)
        for name in kwargs.keys() & self.replay_buffer_kwargs.keys() & {"gamma", "n_steps"}:
            if kwargs[name] != self.replay_buffer_kwargs[name]:
                raise ValueError(f"{name}={kwargs[name]} differs from {name} in replay_buffer_kwargs")

    @torch.no_grad()
    def compute_targets(self, batch: ReplayBufferSamples) -> torch.Tensor:
        """Return the n-step TD targets, of shape (batch, 1)."""
        q_values = self.q_net_target(batch.next_observations)
        selection_q_values = self.q_net(batch.next_observations) if self.double_q else q_values
        next_values = q_values.gather(1, selection_q_values.argmax(1, keepdim=True))
        discounts = self.gamma if batch.discounts is None else batch.discounts
        return batch.rewards + (1 - batch.dones) * discounts * next_values

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        assert self.replay_buffer is not None
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
            q_values = self.q_net(batch.observations)
            values = q_values.gather(1, batch.actions.long())
            action_gaps = (q_values.amax(1, keepdim=True) - values).detach()
            targets = self.compute_targets(batch) - self.advantage * action_gaps
            loss = nn.functional.smooth_l1_loss(values, targets)
            require_finite(loss_value := loss.item(), update=self._n_updates + 1)
            if isinstance(self.replay_buffer, PrioritizedReplayBuffer):
                self.replay_buffer.update_priorities((values - targets).detach().cpu().numpy()[:, 0])
            self.policy.optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
            self.policy.optimizer.step()
            self.logger.record("train/loss", loss_value)
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _setup_model(self) -> None:
        validate_fields(DQNConfig, {name: getattr(self, name) for name in EXTENSION_FIELDS})
        if self.boldest_eps is not None and self.explore_flap is None:
            raise ValueError("boldest_eps needs explore_flap, which gives each env a separate epsilon")
        if self.explore_flap is not None:
            self._require_two_actions("explore_flap")
        self._setup_advice()
        n_steps, buffer_kwargs = self.n_steps, self.replay_buffer_kwargs
        if self.replay_buffer_class and issubclass(self.replay_buffer_class, PrioritizedReplayBuffer):
            # SB3 passes neither value to a custom buffer, and warns unless its own n_steps is 1.
            self.n_steps, self.replay_buffer_kwargs = 1, {"n_steps": n_steps, "gamma": self.gamma} | buffer_kwargs
        super()._setup_model()
        self.n_steps, self.replay_buffer_kwargs = n_steps, buffer_kwargs
        if self.orthogonal_init:
            self.q_net.apply(lambda layer: self.policy.init_weights(layer, gain=2**0.5))
            self.policy.init_weights(self.q_net.q_net[-1], gain=0.1)
            self.q_net_target.load_state_dict(self.q_net.state_dict())
        self.policy.to(memory_format=torch.channels_last)

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.explore_flap is None:
            actions = super()._sample_action(learning_starts, action_noise, n_envs)[0]
        else:
            actions = self._sample_per_env(self.explore_flap, learning_starts, n_envs)
        self._advice = self._get_advice(np.arange(n_envs))
        if influence := self._get_influence("mixing"):
            probabilities = mix(actions.astype(np.float64), self._advice, influence, self.rule)
            actions = (np.random.random(n_envs) < probabilities).astype(np.int64)
        return actions, actions

    def _sample_per_env(self, flap_probability: float, learning_starts: int, n_envs: int) -> np.ndarray:
        epsilon: Any = self.exploration_rate if self.num_timesteps >= learning_starts else 1
        if self.boldest_eps is not None:
            per_env_epsilons = np.geomspace(max(self.exploration_final_eps, MIN_EPSILON), self.boldest_eps, n_envs)
            epsilon = np.maximum(epsilon, per_env_epsilons)
        actions = (np.random.random(n_envs) < flap_probability).astype(np.int64)
        if (is_greedy := np.random.random(n_envs) >= epsilon).any():
            with torch.no_grad():
                q_values = self.q_net(torch.as_tensor(np.asarray(self._last_obs)[is_greedy], device=self.device))
            actions[is_greedy] = q_values.argmax(1).cpu().numpy()
        return actions

    def _store_transition(self, buffer: Any, actions: np.ndarray, *args: Any) -> None:
        # Under VecNormalize, SB3 stores the original reward and not its argument, so transform the stored row.
        row = buffer.pos
        super()._store_transition(buffer, actions, *args)
        rewards = buffer.rewards[row]
        rewards[:] = self._transform_rewards(rewards, actions, self._advice)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_advice"]
