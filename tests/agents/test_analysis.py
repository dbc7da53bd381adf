"""The analyses."""

import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from scipy import ndimage, stats
from stable_baselines3 import PPO

from flappy_agents import analysis, load
from flappy_agents.errors import RunError


def test_running_reward_follows_the_thesis():
    scores = np.repeat([1, 3, 0, 9], [20, 20, 20, 19])
    np.testing.assert_allclose(analysis.running_reward(scores), [0, 0.01, 0.0399, 0.039501])
    table = analysis.running_reward_table({"long": np.arange(5001.0), "short": np.arange(2600.0)})
    np.testing.assert_array_equal(table, [[0, 2500, 5000], [0, 2500, np.nan]])


def test_collapse_is_the_fraction_of_the_peak_that_is_lost():
    assert analysis.collapse([0, 2, 4, 3, 1]) == (4, 2, 1, 0.75)
    assert analysis.collapse([0, 0]).lost == 0


def test_intervals_are_students():
    mean, half = analysis.mean_interval(values := [1, 2, 4, 8])
    np.testing.assert_allclose([mean - half, mean + half], stats.t.interval(0.95, 3, 3.75, stats.sem(values)))


def test_exploration_truncates_to_the_shortest_episode():
    result = analysis.exploration(["0101", "01", "110", "0111", "10", "11"])
    assert (result.distinct.tolist(), *result[1:]) == ([1, 1, 2, 2, 3, 3], 2, 0.5, 5)


@pytest.mark.parametrize("method", [analysis.saliency, analysis.feature_map])
@pytest.mark.parametrize("name", ["reinforce", "dqn"])
def test_map_equals_a_forward_pass_for_each_pixel(runs, name, method):
    agent = load(runs / name)
    observation = analysis.game_observations(agent, 58)[-1]
    channels = observation.reshape(-1, *observation.shape[-2:]).astype(np.float32)
    if method is analysis.saliency:
        changed = ndimage.convolve(channels, np.outer([1, 2, 1], [1, 2, 1])[None] / 16, mode="constant")
    else:
        changed = (channels == 0) * (255 if name == "dqn" else 1)

    @torch.no_grad()
    def compute_flap_probability(batch):
        batch = torch.tensor(batch.reshape(-1, *observation.shape))
        if name == "dqn":
            return agent.policy.q_net(batch).double().softmax(1)[:, 1].numpy()
        return agent.policy.get_distribution(batch).distribution.probs[:, 1].double().numpy()

    expected, columns = [], np.arange(observation.shape[-1])
    for row in range(observation.shape[-2]):
        batch = np.repeat(channels[None], len(columns), 0)
        batch[columns, :, row, columns] = changed[:, row].T
        expected.append(0.5 * (compute_flap_probability(channels) - compute_flap_probability(batch)) ** 2)
    assert np.max(expected) > 0
    np.testing.assert_allclose(method(agent, observation), expected, atol=1e-3 * np.max(expected))


def test_neuron_that_is_never_positive_is_dead(runs):
    agent = load(runs / "reinforce")
    with torch.no_grad():
        weight = agent.policy.actor[0].weight
        weight[:], weight[:, :3] = 1, -1
    frames = np.ones((2, 100, 72), np.float32)
    assert analysis.dead_neurons(agent, frames).tolist() == [True] * 3 + [False] * 9
    np.testing.assert_allclose(analysis.activation_quartiles(agent, frames)[:, 0], [5400, 7200, 7200])
    assert analysis.neuron_weights(agent)[:, 99, 71].tolist() == [-1] * 3 + [1] * 9


def test_stages_end_in_the_agents_input(runs):
    agent = load(runs / "reinforce")
    names, images = zip(*analysis.preprocessing_stages(agent, 30), strict=True)
    assert names == ("Screen", "Crop", "Subsample", "Binarise", "Difference")
    np.testing.assert_array_equal(images[-1], analysis.game_observations(agent, 30)[-1])


@pytest.mark.parametrize("seed_count", [5, 10])
@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.norm(10), stats.expon(), stats.lognorm(0.5), stats.uniform()]
)
def test_seed_interval_covers_the_mean_95_percent_of_the_time(distribution, seed_count):
    low, high = analysis.compute_seed_interval(distribution.rvs((seed_count, 4000), random_state=0))
    assert np.mean((low <= distribution.mean()) & (distribution.mean() <= high)) == pytest.approx(0.95, abs=0.02)


def test_seed_interval_of_scores_is_not_negative_and_needs_five_seeds():
    assert analysis.compute_seed_interval([0, 0, 0.1, 0.2, 50])[0] == 0
    assert analysis.compute_seed_interval([0] * 5).tolist() == [0, 0]
    assert analysis.compute_seed_interval([2, 11]) is None


class ThresholdModel:
    """Flaps if the pixel at row 2, column 5 is nonzero."""

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        assert observation.dtype == np.uint8
        return (observation[:, 2, 5, 0] > 0).astype(int), None


def test_map_of_a_model_with_only_predict_marks_the_deciding_pixel():
    expected = np.zeros((8, 9))
    expected[2, 5] = 0.5
    np.testing.assert_array_equal(analysis.feature_map(ThresholdModel(), np.zeros((8, 9, 3), np.uint8)), expected)


@pytest.mark.parametrize(
    ("algorithm", "policy", "stack"),
    [(PPO, "MlpPolicy", ""), (PPO, "MlpPolicy", ", Stack(2)"), (RecurrentPPO, "MlpLstmPolicy", "")],
)
def test_map_of_an_sb3_model_follows_its_sampling_probability(algorithm, policy, stack):
    env_kwargs = {"env_id": "PixelcopterPixels-v0", "preprocess": f"Subsample(4, 6){stack}"}
    model = algorithm(policy, gymnasium.make(env_kwargs["env_id"], preprocess=env_kwargs["preprocess"]), seed=0)
    observation = analysis.game_observations(model, 5, **env_kwargs)[-1]
    scores = analysis.feature_map(model, observation)
    assert scores.shape == (12, 8)

    row, column = np.unravel_index(scores.argmax(), scores.shape)
    perturbed = observation.copy()
    perturbed[..., row, column, :] = 255 * (observation[..., row, column, :] == 0)
    tensor = model.policy.obs_to_tensor(np.stack([observation, perturbed]))[0]
    if algorithm is RecurrentPPO:
        state = torch.zeros(1, 2, 256)
        distribution = model.policy.get_distribution(tensor, (state, state), torch.ones(2))[0]
    else:
        distribution = model.policy.get_distribution(tensor)
    before, after = distribution.distribution.probs[:, 1].tolist()
    assert before != after
    assert scores.max() == pytest.approx(0.5 * (before - after) ** 2, rel=0.05)


def test_analyses_take_names_and_reject_what_has_no_image(runs):
    observation = analysis.game_observations(runs / "reinforce", 58)[-1]
    expected = analysis.saliency(load(runs / "reinforce"), observation)
    np.testing.assert_array_equal(analysis.saliency(str(runs / "reinforce"), observation), expected)
    with pytest.raises(RunError, match="not the heuristic 'steer'"):
        analysis.saliency("steer", observation)
    with pytest.raises(RunError, match=r"not an array of shape \(1, 100, 72\)"):
        analysis.saliency(runs / "reinforce", observation[None])
