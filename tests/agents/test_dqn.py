"""The extensions of SB3's DQN."""

import numpy as np
import pytest
import torch
from helpers import assert_same
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from tiny_runs import TINY

from flappy_agents import FrameReplayBuffer, TunedDQN, load, make_vec_env, train


def make_model(algorithm=DQN, max_episode_steps=6, **kwargs):
    envs = make_vec_env("PixelcopterPixels-v0", 4, preprocess="dqn", max_episode_steps=max_episode_steps)
    return algorithm(
        "CnnPolicy", envs, **{"buffer_size": 200, "batch_size": 8, "seed": 0, "device": "cpu"} | kwargs
    )


@pytest.mark.parametrize("steps", [120, 1000])
@pytest.mark.parametrize(("n_steps", "limit"), [(1, 6), (4, 6), (3, 1)])
def test_the_frame_buffer_yields_sb3s_transitions(n_steps, limit, steps):
    def sample_transitions(**kwargs):
        model = make_model(max_episode_steps=limit, learning_starts=10**6, **kwargs)
        model.learn(steps)
        model.learn(40)  # resets in mid-episode
        np.random.seed(0)
        return model.replay_buffer, [part.numpy() for part in model.replay_buffer.sample(2000)[:5]]

    stock, expected = sample_transitions(n_steps=n_steps)
    assert type(stock) is (NStepReplayBuffer if n_steps > 1 else ReplayBuffer)
    assert stock.timeouts.any()
    assert limit == 1 or (stock.dones > stock.timeouts).any()
    _, actual = sample_transitions(
        replay_buffer_class=FrameReplayBuffer, replay_buffer_kwargs={"n_steps": n_steps, "gamma": 0.99}
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair)


def test_the_frame_buffer_takes_about_an_eighth_of_the_memory():
    def measure_size(**kwargs):
        arrays = vars(make_model(buffer_size=10_000, **kwargs).replay_buffer).values()
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    assert measure_size() / measure_size(replay_buffer_class=FrameReplayBuffer) > 7.3


def test_tuned_dqn_without_extensions_equals_dqn():
    stock, tuned = (
        make_model(algorithm, learning_starts=20, n_steps=2).learn(100) for algorithm in (DQN, TunedDQN)
    )
    assert_same(stock.replay_buffer.actions, tuned.replay_buffer.actions)
    torch.testing.assert_close(stock.policy.state_dict(), tuned.policy.state_dict(), atol=1e-4, rtol=0)


def test_double_q_values_the_online_networks_choice():
    model = make_model(TunedDQN, double_q=True, learning_starts=10**6).learn(100)
    for network, values in ((model.q_net, [1.0, 0.0]), (model.q_net_target, [2.0, 3.0])):
        network.q_net[-1].load_state_dict({"weight": torch.zeros(2, 512), "bias": torch.tensor(values)})
    batch = model.replay_buffer.sample(50)
    torch.testing.assert_close(model.compute_targets(batch), batch.rewards + (1 - batch.dones) * 0.99 * 2)
    model.double_q = False
    torch.testing.assert_close(model.compute_targets(batch), batch.rewards + (1 - batch.dones) * 0.99 * 3)


def test_exploration_flaps_as_often_as_asked_and_rewards_are_clipped():
    model = make_model(
        TunedDQN, 100, explore_flap=0.2, reward_clip=(-1, 0), learning_starts=10**6, buffer_size=4000
    )
    buffer = model.learn(4000).replay_buffer
    assert buffer.actions.mean() == pytest.approx(0.2, abs=0.02)
    assert set(buffer.rewards.ravel()) == {-1, 0}


def make_prioritized_model(steps, **kwargs):
    buffer = {"n_steps": 3, "priority": 0.5}
    return make_model(TunedDQN, replay_buffer_class=FrameReplayBuffer, replay_buffer_kwargs=buffer, **kwargs).learn(
        steps
    )


@pytest.mark.parametrize("steps", [120, 400, 420])
def test_prioritized_transitions_equal_sb3s(steps):
    buffer = make_prioritized_model(steps, learning_starts=10**6).replay_buffer
    rows = np.arange(buffer.size()).repeat(20)
    np.random.seed(0)
    expected = buffer._get_samples(rows)
    np.random.seed(0)
    torch.testing.assert_close(buffer.get_transitions(rows, np.random.randint(0, 4, size=rows.shape)), expected)


def test_a_large_error_is_replayed_in_proportion():
    buffer = make_prioritized_model(120, learning_starts=10**6).replay_buffer
    buffer.rewards[:] = buffer.dones[:] = 1
    buffer.sample(1)
    buffer.rewards[buffer._sampled] = 7
    buffer.update_priorities(np.array([-(119.0**2)]))  # as likely as the other 119 together
    assert (buffer.sample(4000).rewards == 7).float().mean() == pytest.approx(0.5, abs=0.03)


def test_advantage_learning_lowers_only_the_worse_actions_target():
    model = make_prioritized_model(120, advantage=0.5, learning_starts=10**6)
    model.q_net.q_net[-1].load_state_dict({"weight": torch.zeros(2, 512), "bias": torch.tensor([4.0, 0.0])})
    model.compute_targets = lambda batch: torch.zeros(len(batch.actions), 1)
    model.train(1, 50)
    buffer = model.replay_buffer
    errors = buffer.priorities[buffer._sampled] ** 2
    np.testing.assert_allclose(errors, np.where(buffer.actions[buffer._sampled][:, 0], 2, 4), atol=0.01)


def test_per_env_epsilon_schedule():
    epsilons = {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1, "boldest_eps": 0.8}
    model = make_model(TunedDQN, explore_flap=1, learning_starts=0, gradient_steps=0, buffer_size=4000, **epsilons)
    model.q_net.q_net[-1].load_state_dict({"weight": torch.zeros(2, 512), "bias": torch.tensor([1.0, 0.0])})
    np.testing.assert_allclose(
        model.learn(4000).replay_buffer.actions.mean((0, 2)), [0.1, 0.2, 0.4, 0.8], atol=0.05
    )


@pytest.mark.parametrize("algorithm", [DQN, TunedDQN])
def test_frame_buffer_uses_the_models_gamma(algorithm):
    kwargs = {"gamma": 0.5, "learning_starts": 20}
    actual = make_model(algorithm, replay_buffer_class=FrameReplayBuffer, **kwargs).learn(100)
    expected = make_model(algorithm, **kwargs).learn(100)
    torch.testing.assert_close(actual.policy.state_dict(), expected.policy.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("error:`n_steps")
def test_tuned_dqn_passes_n_steps_and_gamma_to_the_buffer():
    model = make_model(TunedDQN, 100, replay_buffer_class=FrameReplayBuffer, n_steps=3, gamma=0.5).learn(80)
    assert model.replay_buffer.sample(100).discounts.min() == 0.125


@pytest.mark.parametrize(
    ("buffer_kwargs", "message"), [({"n_steps": 3}, "needs gamma"), ({"priority": 0.5}, "needs TunedDQN")]
)
def test_stock_dqn_rejects_buffer_settings_that_it_would_ignore(buffer_kwargs, message):
    model = make_model(replay_buffer_class=FrameReplayBuffer, replay_buffer_kwargs=buffer_kwargs, learning_starts=0)
    with pytest.raises(ValueError, match=message):
        model.learn(100)


def test_reward_clip_applies_under_vec_normalize():
    env = VecNormalize(make_vec_env("FlappyBirdState-v0", 4))
    model = TunedDQN("MlpPolicy", env, reward_clip=(-1, 1), learning_starts=10**6, buffer_size=1000, seed=0)
    assert model.learn(800).replay_buffer.rewards.min() == -1


def train_with_advice(**kwargs):
    env = make_vec_env("FlappyBirdState-v0", 4)
    advice = {"heuristic": lambda state: int(state[0] > 250), "learning_starts": 10**6, "buffer_size": 800}
    model = TunedDQN("MlpPolicy", env, seed=0, **advice | kwargs).learn(800)
    buffer = model.replay_buffer
    return model, buffer.actions[..., 0] == (buffer.observations[..., 0] > 250)


def test_replay_buffer_stores_the_executed_action():
    assert train_with_advice(influence=1)[1].all()
    assert train_with_advice(influence=0.5)[1].mean() == pytest.approx(0.75, abs=0.05)
    assert train_with_advice(influence=1, decay=0)[1][100:].mean() == pytest.approx(0.5, abs=0.08)


def test_shaping_changes_stored_rewards_and_not_recorded_returns():
    shaped, agrees = train_with_advice(advice_mode="shaping", influence=0.25)
    plain, _ = train_with_advice(heuristic=None)
    bonus = shaped.replay_buffer.rewards - plain.replay_buffer.rewards
    assert bonus[agrees].min() > bonus[~agrees].max()
    assert [episode["r"] for episode in shaped.ep_info_buffer] == [episode["r"] for episode in plain.ep_info_buffer]


def test_frame_buffer_restores_a_ring_that_grew_and_is_not_full():
    def make_buffer(steps):
        return make_model(replay_buffer_class=FrameReplayBuffer, learning_starts=10**6).learn(steps).replay_buffer

    original, restored = make_buffer(200), make_buffer(0)
    assert len(restored.frames) < original.frames_stored < len(original.frames)
    restored.load_state_dict(*original.state_dict())
    assert_same(restored.frames, original.frames)


def test_three_actions_are_explored_and_shaped(pong):
    kwargs = {"learning_starts": 100, "buffer_size": 400, "double_q": True, "advantage": 0.5, "seed": 0}
    env = make_vec_env("PongState-v0", 4, rewards={"positive": 0, "negative": 0})
    model = TunedDQN("MlpPolicy", env, heuristic=lambda _: 2, advice_mode="shaping", influence=0.25, **kwargs)
    buffer = model.learn(400).replay_buffer
    assert set(buffer.actions.ravel()) == {0, 1, 2}
    np.testing.assert_array_equal(buffer.rewards, np.where(buffer.actions[..., 0] == 2, 0.25, -0.25))


@pytest.mark.parametrize(
    ("kwargs", "feature"), [({"explore_flap": 0.2}, "explore_flap"), ({"heuristic": "steer"}, "mixing")]
)
def test_two_action_features_refuse_other_games_by_name(pong, kwargs, feature):
    with pytest.raises(ValueError, match=f"{feature}.*Pong"):
        TunedDQN("MlpPolicy", make_vec_env("PongState-v0"), buffer_size=10, **kwargs)


def test_preset_trains_on_a_game_with_three_actions(pong, tmp_path):
    assert train(TINY["dqn"].replace(game="Pong"), tmp_path)["games"] == 4
    assert load(tmp_path).policy.action_space.n == 3
