"""What a network responds to: maps of each pixel's effect, and the shallow network's first hidden layer.

A map changes one pixel at a time, and scores a quarter of the summed squared changes in the actions' probabilities
(after Greydanus et al., 2018). For two actions that is `0.5 * (p - p') ** 2`. A DQN's probabilities are the softmax
of its Q-values, and a model that exposes only `predict` gives all to its greedy action. A pixel is changed in all
frames of a stack and in all colors at once.
"""

import contextlib
import functools
from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import convolve
from scipy.special import expit, softmax

from flappy_agents.analysis.inputs import compute_pixel_edges, find_image_axes
from flappy_agents.errors import RunError
from flappy_agents.features import ScaledFeatures
from flappy_agents.inference.actors import ScriptedActor, make_env
from flappy_agents.inference.agent import Agent
from flappy_agents.inference.loading import resolve_actor
from flappy_agents.shallow.policy import ShallowPolicy

MAX_BATCH_SIZE = 1024
MAX_BATCH_BYTES = 32 * 2**20


def saliency(agent: object, observation: np.ndarray) -> np.ndarray:
    """Score each pixel by replacing it with its 3 by 3 Gaussian blur, with zeros beyond the edges.

    Args:
        agent: Anything with SB3's `predict`, or a trained agent's name or path. A recurrent model starts from its
            initial state.
        observation: One image, or one stack of images.

    Returns:
        A float64 array of shape `(height, width)`.

    Raises:
        ValueError: If the agent is a heuristic, or `observation` is not one of its images.
    """
    blur = functools.partial(convolve, weights=np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="constant", axes=(-2, -1))
    return _compute_scores(_resolve_model(agent), np.asarray(observation), blur)


def feature_map(agent: object, observation: np.ndarray) -> np.ndarray:
    """Score each pixel by negating it: 0 becomes the highest value, and any other value becomes 0.

    `agent`, `observation` and the result are those of `saliency`.
    """
    model, observation = _resolve_model(agent), np.asarray(observation)
    max_value = np.max(model.policy.observation_space.high) if model.policy else np.inf
    if not np.isfinite(max_value):
        max_value = 255 if observation.max() > 1 else 1
    return _compute_scores(model, observation, lambda images: (images == 0) * np.float32(max_value))


def _resolve_model(agent: object) -> Agent:
    model = agent if isinstance(agent, Agent) else resolve_actor(agent)
    if isinstance(model, ScriptedActor):
        raise RunError(f"this analysis needs a model, not the heuristic {agent!r}")
    return model


def _compute_scores(
    agent: Agent, observation: np.ndarray, perturb: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    shape = agent.policy.observation_space.shape if agent.policy else observation.shape
    if not 2 <= observation.ndim <= 4 or sorted(observation.shape) != sorted(shape):
        raise RunError(f"observation must be one of the agent's images, not an array of shape {observation.shape}")
    image_size = None
    if agent.env_id and observation.ndim > 2:
        with contextlib.closing(make_env(agent)) as env:
            image_size = tuple(len(edges) - 1 for edges in compute_pixel_edges(env))
    axes = find_image_axes(observation.shape, image_size)

    def view_images(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, axes, (-2, -1))

    original = observation.astype(np.float32)
    perturbed = np.empty_like(original)
    view_images(perturbed)[...] = perturb(view_images(original))
    if agent.policy is None and observation.dtype.kind in "iu":  # an arbitrary `predict` may depend on the dtype
        original, perturbed = observation, perturbed.round().astype(observation.dtype)

    # For each pixel that changes, the flat indices of its values in all channels.
    indices = view_images(np.arange(original.size).reshape(original.shape))
    indices = np.moveaxis(indices.reshape(-1, *indices.shape[-2:]), 0, -1)
    is_changed = (perturbed != original).ravel()[indices].any(-1)
    scores = np.zeros(is_changed.shape)
    if is_changed.any():
        compute_logits = _compute_shallow_logits if _has_linear_input(agent, observation) else _compute_logits
        before, after = compute_logits(agent, original, perturbed, indices[is_changed])
        scores[is_changed] = 0.25 * ((_compute_probabilities(before) - _compute_probabilities(after)) ** 2).sum(1)
    return scores


def _compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return a column for each action. Two actions have only the log-odds of the second."""
    return softmax(logits.astype(float), 1) if logits.ndim > 1 else expit(np.outer(logits.astype(float), [-1, 1]))


def _compute_logits(
    agent: Agent, original: np.ndarray, perturbed: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    batch_size = min(max(MAX_BATCH_BYTES // original.nbytes, 1), MAX_BATCH_SIZE, len(indices))
    batch, logits = np.tile(original.ravel(), (batch_size, 1)), []
    for columns in np.split(indices, range(batch_size, len(indices), batch_size)):
        rows = np.arange(len(columns))[:, None]
        batch[rows, columns] = perturbed.flat[columns]
        logits.append(agent.logits(batch[: len(columns)].reshape(-1, *original.shape)))
        batch[rows, columns] = original.flat[columns]
    return agent.logits(original[None]), np.concatenate(logits)


def _has_linear_input(agent: Agent, observation: np.ndarray) -> bool:
    """Whether the agent is a run's shallow network, whose first layer is linear in the observation's values."""
    policy = agent.policy
    return (
        agent.config is not None
        and isinstance(policy, ShallowPolicy)
        and isinstance(policy.pi_features_extractor, ScaledFeatures)
        and policy.observation_space.shape == observation.shape
        and policy.device.type == "cpu"
    )


@torch.no_grad()
def _compute_shallow_logits(
    agent: Agent, original: np.ndarray, perturbed: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A pixel shifts the first layer's output along that pixel's own weights, so no pass needs the other pixels."""
    policy = agent.policy
    weight, head = policy.actor[0].weight, policy.actor[1:]
    features, perturbed_features = policy.compute_features(np.stack([original, perturbed]))
    deltas, preactivations = perturbed_features - features, features @ weight
    shifts = (
        torch.nn.functional.embedding_bag(inputs, weight, mode="sum", per_sample_weights=deltas[inputs])
        for inputs in torch.from_numpy(indices).split(MAX_BATCH_SIZE)
    )
    logits = [head(shift.add_(preactivations))[:, 0] for shift in shifts]
    return head(preactivations).numpy(), torch.cat(logits).numpy()


def activation_quartiles(agent: object, observations: np.ndarray) -> np.ndarray:
    """Compute the 25th, 50th and 75th percentile activation across the neurons.

    Args:
        agent: A model with a `ShallowPolicy`, or its name or path.
        observations: A batch, such as `game_observations` returns.

    Returns:
        An array of shape `(3, len(observations))`.
    """
    policy = _get_shallow_policy(agent)
    activations = policy.actor[1](_compute_preactivations(policy, observations))
    return np.percentile(activations.numpy(), [25, 50, 75], axis=1)


def dead_neurons(agent: object, observations: np.ndarray) -> np.ndarray:
    """Find the neurons whose input is never above zero.

    Args:
        agent: A model with a `ShallowPolicy`, or its name or path.
        observations: A batch, such as `game_observations` returns.

    Returns:
        A bool array of shape `(neurons,)`.
    """
    return (_compute_preactivations(_get_shallow_policy(agent), observations) <= 0).all(0).numpy()


def neuron_weights(agent: object) -> np.ndarray:
    """Copy each neuron's weights.

    Args:
        agent: A model with a `ShallowPolicy` on the flattened observation, or its name or path.

    Returns:
        A float32 array of shape `(neurons, *observation_shape)`.
    """
    policy = _get_shallow_policy(agent)
    if policy.create_sparse_layer() is None:
        raise RunError("neuron_weights needs a policy on the CPU whose first layer reads the observation itself")
    weight = policy.actor[0].get_parameter("weight").detach().numpy()
    return weight.T.reshape(-1, *policy.observation_space.shape or ()).copy()


def _get_shallow_policy(agent: object) -> ShallowPolicy:
    if not isinstance(policy := _resolve_model(agent).policy, ShallowPolicy):
        raise RunError(f"this analysis needs a ShallowPolicy, not {type(policy).__name__}")
    return policy


@torch.no_grad()
def _compute_preactivations(policy: ShallowPolicy, observations: np.ndarray) -> torch.Tensor:
    return policy.actor[0](policy.compute_features(policy.obs_to_tensor(observations)[0])).cpu()
