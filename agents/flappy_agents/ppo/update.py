"""PPO's loss and its sampling, on any device and without host synchronization."""

import math
from typing import NamedTuple

import torch
from torch.nn import functional

from flappy_agents.ppo.features import PREVIOUS_ACTION_COUNT, TrajectoryFeatures
from flappy_agents.ppo.policy import DensePolicy
from flappy_gym.heuristics import mix

ADVANTAGE_EPSILON = 1e-3  # limits the amplification of value noise in a rollout without a crash
PRIORITY_FLOOR = 0.3  # as a fraction of the mean absolute advantage; it bounds the importance weights
MIN_PROBABILITY = 1e-8
MAX_BEHAVIOR_RATIO = 100  # as in Hilton et al.
INFERENCE_BATCH_SIZE = 1024
METRIC_NAMES = ("loss", "policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction")


class Transitions(NamedTuple):
    """Tensors with one row per transition. All but `observations` are float32, and (count,) unless noted."""

    observations: torch.Tensor
    actions: torch.Tensor  # as executed
    log_probs: torch.Tensor  # of `actions` when they were sampled, under the mixture if advice was mixed in
    values: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    weights: torch.Tensor  # importance weights, with a mean of 1
    advice: torch.Tensor  # 1, 0, or -1 for none
    influences: torch.Tensor
    previous_actions: torch.Tensor  # (count, PREVIOUS_ACTION_COUNT), from `get_previous_actions`

    def select(self, indices: torch.Tensor) -> Transitions:
        if indices.is_cpu:  # NumPy allocates huge pages, which take a fraction of the time to fault in
            return Transitions._make(torch.from_numpy(tensor.numpy().take(indices.numpy(), 0)) for tensor in self)
        return Transitions._make(tensor.index_select(0, indices) for tensor in self)

    def split(self, max_size: int) -> list[Transitions]:
        """Return batches of equal size. A small last one would get a full optimizer step from a noisy gradient."""
        count = math.ceil(len(self.actions) / max_size)
        return [Transitions._make(parts) for parts in zip(*(t.tensor_split(count) for t in self), strict=True)]


class LossOptions(NamedTuple):
    """SB3's hyperparameters of the same names, and the mixing rule if advice is mixed in."""

    clip_range: float
    clip_range_vf: float | None
    ent_coef: float
    vf_coef: float
    rule: str | None = None


def get_previous_actions(actions: torch.Tensor, episode_starts: torch.Tensor) -> torch.Tensor:
    """Return each step's previous actions, newest first, or -1 where they precede its episode or the rollout.

    Both arguments are (steps, envs), and the result is (steps, envs, PREVIOUS_ACTION_COUNT).
    """
    previous_actions = actions.new_full((*actions.shape, PREVIOUS_ACTION_COUNT), -1)
    episode_numbers = episode_starts.cumsum(0)
    for lag in range(1, PREVIOUS_ACTION_COUNT + 1):
        is_same_episode = episode_numbers[lag:] == episode_numbers[:-lag]
        previous_actions[lag:, :, lag - 1] = torch.where(is_same_episode, actions[:-lag], -1)
    return previous_actions


def sample_by_advantage(transitions: Transitions, quantiles: torch.Tensor) -> Transitions:
    """Draw transitions with a probability that grows with the absolute advantage, and weight them inversely.

    The expected gradient is that of the whole rollout, most of whose advantages are close to 0. `quantiles` has a
    float64 in [0, 1) for each draw. Evenly spaced values with a random offset give systematic sampling.
    """
    priorities = transitions.advantages.abs().double()
    priorities = priorities + (PRIORITY_FLOOR * priorities.mean() + 1e-12)
    cumulative = priorities.cumsum(0)
    indices = torch.searchsorted(cumulative, quantiles * cumulative[-1]).clamp_(max=len(priorities) - 1)
    weights = priorities[indices].reciprocal()
    return transitions.select(indices)._replace(weights=(weights / weights.mean()).float())


@torch.no_grad()
def recenter_on_policy(policy: DensePolicy, transitions: Transitions, rule: str | None) -> Transitions:
    """Make `policy` the center of the clip, for transitions that older weights collected.

    This is decoupled PPO (Hilton et al., 2021): the ratio to the behavior policy becomes a weight on the advantage.
    """
    policy.set_training_mode(False)
    outputs = map(policy.compute_logits_and_values, transitions.observations.split(INFERENCE_BATCH_SIZE))
    logits, values = map(torch.cat, zip(*outputs, strict=True))
    log_probs = select_log_probs(normalize_logits(logits), transitions, rule)
    ratios = (log_probs - transitions.log_probs).exp().clamp(max=MAX_BEHAVIOR_RATIO)
    return transitions._replace(log_probs=log_probs, values=values, advantages=transitions.advantages * ratios)


def normalize_logits(logits: torch.Tensor) -> torch.Tensor:
    """Return log-probabilities of shape (actions, batch). Torch reduces over a short last axis slowly."""
    return logits.T.contiguous().log_softmax(0)


def select_log_probs(log_probs: torch.Tensor, batch: Transitions, rule: str | None) -> torch.Tensor:
    """Return the executed actions' log-probabilities, under the mixture with the advice if `rule` is given."""
    if rule is None:
        return log_probs.gather(0, batch.actions.long()[None])[0]
    mixed_probabilities = mix(log_probs[1].exp(), batch.advice, batch.influences, rule)
    return compute_bernoulli_log_probs(mixed_probabilities, batch.actions)


def compute_bernoulli_log_probs(probabilities: torch.Tensor, outcomes: torch.Tensor) -> torch.Tensor:
    return torch.where(outcomes > 0, probabilities, 1 - probabilities).clamp(min=MIN_PROBABILITY).log()


def compute_loss(
    policy: DensePolicy, batch: Transitions, options: LossOptions
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the loss, and a detached tensor with the values of `METRIC_NAMES`."""
    features = policy.compute_features(batch.observations)
    logits, values = policy.compute_heads(features)
    log_probs = normalize_logits(logits)
    log_ratios = select_log_probs(log_probs, batch, options.rule) - batch.log_probs
    ratios = log_ratios.exp()
    clipped_ratios = ratios.clamp(1 - options.clip_range, 1 + options.clip_range)
    policy_losses = -torch.min(ratios * batch.advantages, clipped_ratios * batch.advantages)
    if options.clip_range_vf is not None:
        values = batch.values + (values - batch.values).clamp(-options.clip_range_vf, options.clip_range_vf)
    value_losses = functional.mse_loss(values, batch.returns, reduction="none")
    entropy_losses = (log_probs.exp() * log_probs).sum(0)
    losses = policy_losses.add(value_losses, alpha=options.vf_coef).add(entropy_losses, alpha=options.ent_coef)
    weights = batch.weights / len(logits)
    with torch.no_grad():
        divergences, clipped = ratios - 1 - log_ratios, ratios != clipped_ratios
        metrics = torch.stack([losses, policy_losses, value_losses, entropy_losses, divergences, clipped]) @ weights
    loss = losses @ weights
    if isinstance(extractor := policy.features_extractor, TrajectoryFeatures) and extractor.column >= 0:
        predictions = features[:, -extractor.prediction_count :]
        loss = loss + compute_inverse_dynamics_loss(predictions, batch.previous_actions)
    return loss, metrics


def compute_inverse_dynamics_loss(predictions: torch.Tensor, previous_actions: torch.Tensor) -> torch.Tensor:
    """`predictions` has the probability of each action but the first, for each of `previous_actions`."""
    predictions, previous_actions = predictions.view(*previous_actions.shape, -1), previous_actions[..., None]
    actions = torch.arange(1, predictions.shape[2] + 1, device=predictions.device)
    return -(compute_bernoulli_log_probs(predictions, previous_actions == actions) * (previous_actions >= 0)).mean()
