"""The shallow policy and REINFORCE."""

import tarfile

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, sample_actions
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecNormalize
from tiny_runs import TINY

from flappy_agents import REINFORCE, ShallowPolicy, load, make_vec_env, train
from flappy_agents.errors import DivergedError
from flappy_agents.shallow import forward_backward, gradient

DIFFERENCE = {"env_id": "FlappyBirdPixels-v0", "preprocess": "difference"}


class BatchRecorder(BaseCallback):
    """Keeps the first batch and the network's inputs in it, then stops training."""

    def _on_training_start(self):
        self.features, self.batch = [], None
        self.weights = [w.detach().double().requires_grad_() for w in self.model.policy.actor.parameters()]
        reset = self.model.env.reset

        def record_reset():
            self.observations = reset()
            return self.observations

        self.model.env.reset = record_reset

    def _on_step(self):
        self.features.append(self.model.policy.compute_features(self.observations[self.locals["active_rows"]]))
        self.observations = self.locals["observations"]
        return self.batch is None

    def _on_rollout_end(self):
        self.batch, self.inputs = self.locals["batch"], torch.cat(self.features).double()


def compute_expected_returns(batch, restart, per_episode):
    values = np.zeros(len(batch.episodes))
    for episode in np.unique(batch.episodes):
        future_return, steps = 0, np.flatnonzero(batch.episodes == episode)
        for step in steps[::-1]:
            future_return = values[step] = batch.rewards[step] + (
                0 if restart and batch.rewards[step] else 0.99 * future_return
            )
        if per_episode:
            values[steps] = (values[steps] - values[steps].mean()) / values[steps].std()
    return torch.tensor(values if per_episode else (values - values.mean()) / values.std())


def test_reward_clip_equals_env_rewards_and_logs_unclipped_returns():
    def train_once(rewards=None, **kwargs):
        env = make_vec_env("PixelcopterState-v0", 8, rewards=rewards)
        model = REINFORCE("ShallowPolicy", env, games_per_update=8, seed=0, **kwargs).learn(1)
        return model.policy.actor[0].weight, [episode["r"] for episode in model.ep_info_buffer]

    clipped, logged = train_once(reward_clip=(-1, 0))
    assert torch.equal(clipped, train_once({"positive": 0, "loss": -1})[0])
    assert logged == train_once()[1]
    with pytest.raises(ValueError, match="low < high"):
        train_once(reward_clip=(1, 0))


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (DIFFERENCE, {}),
        (DIFFERENCE, {"heuristic": "gap"}),
        (DIFFERENCE, {"log_barrier": 5}),
        (DIFFERENCE, {"heuristic": "steer", "rule": "blend", "influence": 0.8, "returns": "restarted"}),
        (DIFFERENCE, {"heuristic": "projection", "gradient_weight": "one-minus-p", "baseline": "per-game"}),
        ({"env_id": "PixelcopterPixels-v0", "preprocess": "dqn"}, {"heuristic": "steer"}),
        ({"env_id": "PixelcopterState-v0"}, {}),
    ],
)
def test_the_gradient_agrees_with_plain_autograd(env, kwargs, monkeypatch):
    monkeypatch.setattr(forward_backward, "MAX_MEMORY_BYTES", 10_000)  # so that it spills to disk
    network_kwargs = {"hidden": [16, 8], "activation": "leaky", "init": "he"}
    envs = make_vec_env(n_envs=4, **env)
    model = REINFORCE("ShallowPolicy", envs, games_per_update=10, policy_kwargs=network_kwargs, seed=0, **kwargs)
    model.learn(10**6, recorder := BatchRecorder(), reset_num_timesteps=False)
    batch, x = recorder.batch, recorder.inputs
    for weight in recorder.weights[:-1]:
        x = torch.nn.functional.leaky_relu(x @ weight, 0.01)
    z = (x @ recorder.weights[-1])[:, 0]
    np.testing.assert_allclose(batch.logits, z.detach(), atol=1e-5)

    p, advice, w = z.sigmoid(), torch.tensor(batch.advice), model.influence
    scaled = torch.where(advice == 1, (p * (1 + w)).clamp(max=1), p * (1 - w))
    p = torch.where(advice < 0, p, scaled if model.rule == "scale" else (1 - w) * p + w * advice.double())
    if model.gradient_weight == "one-minus-p":
        objective = (1 - p).detach() * z
    else:
        objective = torch.where(torch.tensor(batch.actions), p, 1 - p).log()
    returns = compute_expected_returns(batch, model.returns == "restarted", model.baseline == "per-game")
    (-objective * returns - model.log_barrier * (z.sigmoid() * (-z).sigmoid()).log() / 2).sum().backward()
    for actual, expected in zip(model.policy.actor.parameters(), recorder.weights, strict=True):
        np.testing.assert_allclose(actual.grad, expected.grad, atol=1e-4 * expected.grad.abs().max())


def test_restarted_returns_exclude_steps_after_a_reward():
    rewards, episodes = np.array([0.0, 1, 0, -5]), np.zeros(4, int)
    for kind, expected in (("full", [-0.125, -0.25, -2.5, -5]), ("restarted", [0.5, 1, -2.5, -5])):
        standardized = (expected - np.mean(expected)) / np.std(expected)
        np.testing.assert_allclose(gradient.compute_advantages(rewards, episodes, 0.5, kind, "batch"), standardized)


@pytest.mark.parametrize(("optimizer", "l2"), [("rmsprop", 0), ("rmsprop", 0.1), ("sgd", 0.1)])
def test_the_first_step_follows_the_thesiss_formulas(optimizer, l2):
    envs = make_vec_env("FlappyBirdState-v0", 4)
    model = REINFORCE("ShallowPolicy", envs, games_per_update=4, optimizer=optimizer, l2=l2, seed=0)
    weight = next(model.policy.actor.parameters())
    before = weight.detach().clone()
    model.learn(1)
    ascent = -weight.grad - l2 * before
    step = ascent / ((0.01 * ascent**2).sqrt() + 1e-5) if optimizer == "rmsprop" else ascent
    np.testing.assert_allclose(weight.detach(), before + 1e-4 * step, atol=1e-6)


@pytest.mark.parametrize(("init", "gain"), [("xavier", 1), ("he", 2)])
def test_the_network_is_7200_200_1_with_no_biases(init, gain):
    model = REINFORCE("ShallowPolicy", make_vec_env(**DIFFERENCE), policy_kwargs={"init": init}, seed=0)
    first, second = (weight.detach() for weight in model.policy.parameters())
    assert (first.shape, second.shape) == ((7200, 200), (200, 1))
    assert float(first.std()) == pytest.approx((gain / 7200) ** 0.5, rel=0.01)


def test_sparse_layer_equals_dense_layer_on_any_image():
    policy = REINFORCE("ShallowPolicy", make_vec_env(**DIFFERENCE), seed=0).policy
    images = np.random.default_rng(0).normal(size=(3, 7200)).astype(np.float32) * sample_actions(0, 3, 7200).astype(
        bool
    )
    images[0], layer = 0, policy.create_sparse_layer()
    dense = policy.actor[0](torch.tensor(images)).detach()
    np.testing.assert_allclose(layer.forward(layer.encode(images, np.arange(3))), dense, atol=1e-4)


def test_reinforce_increases_episode_length():
    envs = make_vec_env("PixelcopterState-v0", 32, max_episode_steps=100)
    model = REINFORCE("ShallowPolicy", envs, 3e-3, games_per_update=32, gamma=0.95, optimizer="adam", seed=0)
    lengths = [
        np.mean([episode["l"] for episode in model.learn(steps).ep_info_buffer][-32:]) for steps in (1, 100_000)
    ]
    assert lengths[1] > 3 * lengths[0]


def test_sb3_api(tmp_path):
    env = gym.make("FlappyBirdState-v0")
    model = REINFORCE("MlpPolicy", env, games_per_update=3, heuristic="gap", policy_kwargs={"hidden": 8}, seed=0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    evaluator = EvalCallback(Monitor(gym.make("FlappyBirdState-v0")), eval_freq=100, n_eval_episodes=1, verbose=0)
    model.learn(300, evaluator)
    assert "rollout/ep_rew_mean" in (tmp_path / "progress.csv").read_text()
    assert evaluator.best_mean_reward == -5

    model.save(tmp_path / "model")
    loaded = REINFORCE.load(tmp_path / "model", gym.make("FlappyBirdState-v0"))
    states = np.stack([env.observation_space.sample() for _ in range(50)])
    np.testing.assert_array_equal(*(agent.predict(states, deterministic=True)[0] for agent in (model, loaded)))
    assert loaded.learn(1, reset_num_timesteps=False).num_timesteps > model.num_timesteps
    assert evaluate_policy(loaded, make_vec_env("FlappyBirdState-v0", 2), 2)[0] == -5


@pytest.mark.parametrize("algorithm", [A2C, PPO])
def test_the_policy_trains_under_stock_algorithms(algorithm):
    model = algorithm(ShallowPolicy, make_vec_env(n_envs=4, **DIFFERENCE), n_steps=16, policy_kwargs={"hidden": 8})
    before = [weight.detach().clone() for weight in model.policy.parameters()]
    model.learn(64)
    assert not any(map(torch.equal, before, model.policy.parameters(), strict=True))


def test_divergence_keeps_the_last_finite_weights():
    model = REINFORCE("ShallowPolicy", make_vec_env("FlappyBirdState-v0", 4), 1e38, 4, optimizer="sgd", seed=0)
    with pytest.raises(DivergedError, match="NaN or Inf"):
        model.learn(10_000)
    assert all(weight.isfinite().all() for weight in model.policy.parameters())


@pytest.mark.parametrize(
    ("policy", "policy_kwargs"),
    [
        ("CnnPolicy", {}),
        ("ShallowPolicy", {"features_extractor_class": NatureCNN}),
        (
            "ShallowPolicy",
            {"features_extractor_class": NatureCNN, "features_extractor_kwargs": {"features_dim": 480}},
        ),
    ],
)
def test_every_weight_of_a_cnn_trains(policy, policy_kwargs):
    env = make_vec_env("PixelcopterPixels-v0", 8, preprocess="dqn")
    model = REINFORCE(policy, env, games_per_update=8, policy_kwargs=policy_kwargs, seed=0)
    before = [weight.detach().clone() for weight in model.policy.parameters()]
    model.learn(1)
    assert len(before) == 10
    assert not any(map(torch.equal, before, model.policy.parameters(), strict=True))


def test_dense_and_sparse_passes_give_the_same_gradient():
    class Subclass(ShallowPolicy):
        """Only ShallowPolicy itself takes the sparse path."""

    sparse, dense = (
        REINFORCE(policy, make_vec_env(n_envs=4, **DIFFERENCE), games_per_update=16, seed=0).learn(1)
        for policy in (ShallowPolicy, Subclass)
    )
    assert sparse.policy.supports_sparse_layer
    assert not dense.policy.supports_sparse_layer
    for actual, expected in zip(dense.policy.parameters(), sparse.policy.parameters(), strict=True):
        np.testing.assert_allclose(actual.grad, expected.grad, atol=1e-4 * expected.grad.abs().max())


def test_dict_observations_train():
    env = gym.make("FlappyBirdState-v0")
    env = gym.wrappers.TransformObservation(env, lambda x: {"x": x / 100}, gym.spaces.Dict(x=env.observation_space))
    model = REINFORCE(MultiInputActorCriticPolicy, env, games_per_update=2, seed=0)
    before = model.policy.action_net.weight.detach().clone()
    assert not torch.equal(before, model.learn(1).policy.action_net.weight)


def test_sparse_layer_rejects_features_of_another_size():
    layer = REINFORCE("ShallowPolicy", make_vec_env(**DIFFERENCE)).policy.create_sparse_layer()
    with pytest.raises(ValueError, match="7200"):
        layer.encode(np.ones((2, 7201), np.float32), np.arange(2))


@pytest.mark.parametrize(
    "policy_kwargs", [{"net_arch": [8]}, {"activation_fn": torch.nn.ELU}, {"ortho_init": True}]
)
def test_policy_rejects_sb3_arguments_that_it_would_ignore(policy_kwargs):
    with pytest.raises(ValueError, match=f"not {next(iter(policy_kwargs))}"):
        REINFORCE("MlpPolicy", make_vec_env("FlappyBirdState-v0"), policy_kwargs=policy_kwargs)


def make_state_model(env=None, **kwargs):
    return REINFORCE("ShallowPolicy", env or make_vec_env("FlappyBirdState-v0", 4), 1e-12, 4, **kwargs)


def test_set_random_seed_reseeds_the_action_sampler():
    model, lengths = make_state_model(seed=0), []
    for _ in range(2):
        model.set_random_seed(7)
        lengths.append([episode["l"] for episode in model.learn(500).ep_info_buffer])
    assert lengths[0] == lengths[1]


def test_each_run_logs_to_its_own_tensorboard_directory(tmp_path):
    for _ in range(2):
        make_state_model(tensorboard_log=str(tmp_path)).learn(1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["REINFORCE_1", "REINFORCE_2"]


def test_logged_returns_are_unnormalized_under_vec_normalize():
    model = make_state_model(VecNormalize(make_vec_env("FlappyBirdState-v0", 4)), seed=0).learn(1)
    assert [episode["r"] for episode in model.ep_info_buffer] == [-5] * 4


def test_shaping_moves_the_policy_toward_the_advice():
    def train_and_get_flap_probability(advice):
        env = make_vec_env("FlappyBirdState-v0", 16, max_episode_steps=10)
        kwargs = {"heuristic": lambda _: advice, "advice_mode": "shaping", "gamma": 0, "seed": 0}
        model = REINFORCE("ShallowPolicy", env, 1e-2, 16, **kwargs).learn(1600)
        assert {episode["r"] for episode in model.ep_info_buffer} == {0}
        return model.predict(env.reset())[0].mean()

    assert train_and_get_flap_probability(1) > 0.9 > 0.1 > train_and_get_flap_probability(0)


@pytest.mark.parametrize("kind", ["log-likelihood", "a-minus-p", "a-minus-p-unclipped", "one-minus-p"])
@pytest.mark.parametrize(("p", "advice"), [(0.4, -1), (0.4, 1), (0.9, 0), (0.9, 1)])
def test_expected_gradient_equals_the_model(kind, p, advice):
    """A bandit whose actions have the mean returns q0 and q1. Only the last case has p' above 1."""
    influence, q0, q1, count, rng = 0.5, 0.5, 2.0, 100_000, np.random.default_rng(0)
    factor = {-1: 1, 0: 1 - influence, 1: 1 + influence}[advice]
    q = min(p * factor, 1)
    actions = rng.random(count) < q
    returns = np.where(actions, q1, q0) + rng.normal(size=count)
    logits = np.full(count, np.log(p / (1 - p)))
    batch = gradient.RolloutBatch(None, logits, np.full(count, advice), actions, returns, [], influence)
    weights, excess = gradient.compute_logit_gradients(batch, "scale", kind)

    value, learning_term = q * q1 + (1 - q) * q0, q * (1 - q) * (q1 - q0)
    expected = {
        "log-likelihood": (q < 1) * factor * p * (1 - p) * (q1 - q0),
        "a-minus-p": learning_term,
        "a-minus-p-unclipped": learning_term + (q - p * factor) * value,
        "one-minus-p": (1 - q) * value,
    }[kind]
    samples = weights * returns
    assert samples.mean() == pytest.approx(expected, abs=4 * samples.std() / count**0.5 + 1e-12)
    assert (excess > 0).mean() == (p > 1 / factor)


def test_updates_log_the_fraction_of_steps_with_p_above_one(tmp_path):
    config = TINY["reinforce"].replace(games=40, gradient_weight="a-minus-p-unclipped", eval_games=0)
    for name, settings in {"scale": {"influence": 1, "decay": 1}, "blend": {"rule": "blend"}}.items():
        train(config.replace(heuristic="steer", **settings), tmp_path / name)
        fractions = pd.read_csv(tmp_path / name / "updates.csv")["p_above_one"]
        assert fractions.between(0.001, 0.5).all() if name == "scale" else (fractions == 0).all()


def test_a_run_with_older_columns_resumes(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format-2.tar.xz") as archive:
        archive.extractall(tmp_path)
    before = pd.read_csv((run := tmp_path / "reinforce") / "updates.csv")
    train(load(run).config.replace(games=100), run, resume=True)
    after = pd.read_csv(run / "updates.csv")
    assert len(after) > len(before)
    pd.testing.assert_frame_equal(after[: len(before)], before)


def test_wins_are_logged_and_three_actions_are_refused(pong, tmp_path):
    config = TINY["reinforce"].replace(games=4, games_per_update=4, eval_games=0, heuristic="steer", decay=1)
    train(config.replace(game="PongUpDown", rule="blend", influence=1), tmp_path / "two")
    assert pd.read_csv(tmp_path / "two/games.csv")["won"].tolist() == [1] * 4
    with pytest.raises(ValueError, match=r"REINFORCE.*Pong"):
        train(config.replace(game="Pong", heuristic=None), tmp_path / "three")
    assert not (tmp_path / "three").exists()
