"""The PPO class and its loss. test_training.py covers resuming its runs."""

import copy
import os
import threading

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from tiny_runs import TINY, assert_same_run

from flappy_agents import PPO, load, make_vec_env, train
from flappy_agents.ppo import update
from flappy_agents.ppo.muon import Muon
from flappy_agents.sb3.serializer import get_policy_weights

SMALL = {"n_steps": 16, "batch_size": 32, "n_epochs": 2, "seed": 0, "device": "cpu"}
EXTENSIONS = {"optimizer": "muon", "sample_fraction": 0.5, "overlap": True}


def make_model(env=None, **kwargs):
    return PPO("MlpPolicy", env or make_vec_env("FlappyBirdState-v0", 8, frame_skip=2), **SMALL | kwargs)


def get_weights(model):
    return get_policy_weights(model.policy)


class RolloutSpy(BaseCallback):
    """Keeps the last rollout buffer, and each step's local variables."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def _on_step(self):
        self.steps.append({name: self.locals[name] for name in ("actions", "rewards", "dones", "infos")})
        return True

    def _on_rollout_end(self):
        self.buffer = copy.deepcopy(self.model.rollout_buffer)
        self.policy = copy.deepcopy(self.model.policy)


def collect_rollout(model):
    model.learn(1, spy := RolloutSpy())
    return spy


def test_rollout_matches_sb3_policy_and_bootstraps_truncation():
    env = make_vec_env("PixelcopterState-v0", 8, max_episode_steps=9)
    spy = collect_rollout(make_model(env, n_steps=40, gamma=0.9, reward_clip=(-1, 0)))
    transitions = spy.buffer.get_transitions()
    with torch.no_grad():
        values, log_probs, _ = spy.policy.evaluate_actions(transitions.observations, transitions.actions.long())
    torch.testing.assert_close(transitions.values, values[:, 0])
    torch.testing.assert_close(transitions.log_probs, log_probs)

    expected_rewards, ending_counts = np.array([step["rewards"] for step in spy.steps]).clip(-1, 0), [0, 0]
    for index, step in enumerate(spy.steps):
        for env_index in np.flatnonzero(step["dones"]):
            info = step["infos"][env_index]
            ending_counts[info["TimeLimit.truncated"]] += 1
            if info["TimeLimit.truncated"]:
                value = spy.policy.predict_values(torch.tensor(info["terminal_observation"][None]))
                expected_rewards[index, env_index] += 0.9 * value.item()
    assert min(ending_counts) > 0
    np.testing.assert_allclose(spy.buffer.rewards, expected_rewards, atol=1e-6)
    np.testing.assert_array_equal(spy.buffer.episode_starts[1:], [step["dones"] for step in spy.steps[:-1]])


@pytest.mark.parametrize("options", [{}, {"clip_range_vf": 0.01}, {"target_kl": 1e-7}])
def test_update_equals_sb3_update(options):
    kwargs = {"batch_size": 512, "n_epochs": 4, "normalize_advantage": False, "ent_coef": 0.1, "clip_range": 0.002}
    kwargs |= {"learning_rate": 0.3, "n_steps": 64, "policy_kwargs": {"optimizer_class": torch.optim.SGD}} | options
    actual, expected = make_model(**kwargs), make_model(rollout_buffer_class=RolloutBuffer, **kwargs)
    initial_weights, spy = get_weights(actual), collect_rollout(actual)
    expected.rollout_buffer = spy.buffer
    expected.set_logger(actual.logger)
    expected.train()
    assert "target_kl" in options or actual.logger.name_to_value["train/clip_fraction"] > 0
    for name, weights in get_weights(actual).items():
        np.testing.assert_allclose(weights, get_weights(expected)[name], atol=1e-5)
    assert np.abs(get_weights(actual)["value_net.weight"] - initial_weights["value_net.weight"]).max() > 1e-3


@pytest.mark.filterwarnings("error")
def test_minibatches_have_equal_sizes(monkeypatch):
    sizes, compute_loss = [], update.compute_loss

    def record_size(policy, batch, options):
        sizes.append(len(batch.actions))
        return compute_loss(policy, batch, options)

    monkeypatch.setattr(update, "compute_loss", record_size)
    make_model(batch_size=63, n_epochs=1).learn(128)
    assert sizes == [43, 43, 42]


def test_sb3_loops_warn_of_a_truncated_minibatch():
    with pytest.warns(UserWarning, match="batch_size=10 does not divide.*16"):
        make_model("Pendulum-v1", batch_size=10)


def test_native_and_dummy_vec_env_give_the_same_weights():
    native = make_vec_env("FlappyBirdState-v0", 4, max_episode_steps=40)
    dummy = make_vec_env("FlappyBirdState-v0", 4, max_episode_steps=40, wrapper_class=gymnasium.Wrapper)
    models = [make_model(env, heuristic="steer", decay=0.9, **EXTENSIONS).learn(512) for env in (native, dummy)]
    assert_same(*map(get_weights, models))
    assert len(models[0].ep_info_buffer) == len(models[1].ep_info_buffer) > 0


def test_native_env_builds_no_info_list(monkeypatch):
    monkeypatch.setattr(env := make_vec_env("FlappyBirdState-v0", 8), "step_wait", None)
    spy = collect_rollout(make_model(env))
    assert [info["score"] for info in spy.steps[0]["infos"]] == [0] * 8


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"])
def test_other_envs_train_and_reload(env_id, tmp_path):
    model = make_model(env_id, batch_size=16, optimizer="muon")
    initial_weights = get_weights(model)
    model.learn(32).save(tmp_path / "model")
    assert (get_weights(model)["value_net.weight"] != initial_weights["value_net.weight"]).any()
    assert isinstance(PPO.load(tmp_path / "model").policy.optimizer, Muon)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("Pendulum-v1", {"overlap": True}, "Discrete"),
        ("CartPole-v1", {"sample_fraction": 0}, "sample_fraction"),
        ("CartPole-v1", {"optimizer": "sgd"}, "optimizer"),
        ("CartPole-v1", {"optimizer": "muon", "policy_kwargs": {"optimizer_class": torch.optim.SGD}}, "conflicts"),
        ("CartPole-v1", {"reward_clip": (1, 0)}, "reward_clip"),
    ],
)
def test_invalid_arguments_are_rejected(env_id, kwargs, message):
    with pytest.raises(ValueError, match=message):
        make_model(env_id, batch_size=16, **kwargs)


def test_save_load_and_sb3_callbacks(tmp_path):
    def make_env():
        return VecNormalize(make_vec_env("PixelcopterState-v0", 8))

    model = make_model(make_env(), heuristic="steer", **EXTENSIONS)
    evaluation = EvalCallback(make_env(), n_eval_episodes=2, eval_freq=20, verbose=0)
    model.learn(512, [evaluation, CheckpointCallback(20, tmp_path)]).save(tmp_path / "final")
    assert model.pending_transitions is None
    assert np.isfinite(evaluation.best_mean_reward)

    # Step 20 is in the second rollout, so its checkpoint has the complete first update.
    after_one_update = make_model(make_env(), heuristic="steer", **EXTENSIONS).learn(128)
    assert_same(get_weights(PPO.load(tmp_path / "rl_model_160_steps")), get_weights(after_one_update))

    loaded = PPO.load(tmp_path / "final", make_env())
    assert_same(get_weights(loaded), get_weights(model))
    assert (loaded.overlap, loaded.heuristic) == (True, "steer")
    assert loaded.learn(256, reset_num_timesteps=False).num_timesteps == 768
    assert np.isfinite(evaluate_policy(loaded, make_env(), 2)[0])


def test_callback_stops_training_and_leaves_no_thread():
    thread_count = threading.active_count()
    model = make_model(**EXTENSIONS)
    model.policy(torch.zeros(1, 8))  # leaves a graph in the policy, which overlap copies
    model.learn(10_000, lambda *_: model.num_timesteps < 200)
    assert model.num_timesteps == 200
    assert threading.active_count() == thread_count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_run_does_not_depend_on_core_count(tmp_path):
    train(TINY["ppo"], tmp_path / "all")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        train(TINY["ppo"], tmp_path / "one")
    finally:
        os.sched_setaffinity(0, cores)
    assert_same_run(tmp_path / "all", tmp_path / "one")


def test_mixing_uses_the_probability_of_the_executed_action():
    model = make_model(heuristic=lambda state: 1, influence=0.75, policy_kwargs={"initial_logit": -3})
    spy = collect_rollout(model)
    batch = spy.buffer.get_transitions()
    probabilities = spy.policy.compute_logits_and_values(batch.observations)[0].softmax(1)[:, 1] * 0.25 + 0.75
    expected_log_probs = torch.where(batch.actions > 0, probabilities, 1 - probabilities).log()
    torch.testing.assert_close(batch.log_probs, expected_log_probs)
    assert 0.65 < batch.actions.mean() < 0.9

    options = model.get_loss_options()._replace(ent_coef=0, vf_coef=0)
    loss, _ = update.compute_loss(spy.policy, batch, options)
    expected_loss = -(expected_log_probs * batch.advantages).mean()
    gradients = [torch.autograd.grad(value, spy.policy.action_net.weight) for value in (loss, expected_loss)]
    torch.testing.assert_close(*gradients)


def test_shaping_changes_learned_rewards_and_decays_by_episode():
    model = make_model(heuristic=lambda state: 0, advice_mode="shaping", influence=0.5, decay=0.5, n_steps=48)
    spy = collect_rollout(model)
    actions, rewards, dones = (
        np.array([step[key] for step in spy.steps]) for key in ("actions", "rewards", "dones")
    )
    episode_counts = dones.sum(1).cumsum() - dones.sum(1)
    assert episode_counts[-1] > 0
    np.testing.assert_allclose(
        spy.buffer.rewards, rewards + (1 - 2 * actions) * 0.5 ** (episode_counts[:, None] + 1)
    )
    assert {episode["r"] for episode in model.ep_info_buffer} == {-5}


def test_sampling_by_advantage_is_unbiased():
    generator = torch.Generator().manual_seed(0)
    values = torch.rand(20_000, generator=generator)
    advantages = 100 * values**8
    rollout = update.Transitions._make([values] * len(update.Transitions._fields))._replace(advantages=advantages)
    samples = update.sample_by_advantage(rollout, (torch.arange(5_000).double() + 0.5) / 5_000)
    assert samples.values.mean() > 0.75
    assert (samples.values * samples.weights).mean() == pytest.approx(0.5, abs=0.02)


def test_previous_actions_stop_at_episode_starts():
    actions, episode_starts = torch.tensor([[1.0, 0, 1, 1, 0, 1], [0, 0, 0, 0, 1, 0]])[..., None]
    expected = [[-1, -1, -1], [1, -1, -1], [0, 1, -1], [1, 0, 1], [-1, -1, -1], [0, -1, -1]]
    assert update.get_previous_actions(actions, episode_starts)[:, 0].tolist() == expected


def test_one_overlapped_rollout_is_learned_from(tmp_path):
    config = TINY["ppo"].replace(steps=64, eval_games=0)
    train(config, tmp_path)
    model_weights = [get_weights(load(tmp_path, name)) for name in ("initial", "latest")]
    assert (model_weights[0]["value_net.weight"] != model_weights[1]["value_net.weight"]).any()
    assert pd.read_csv(tmp_path / "updates.csv")[["update", "total_steps"]].values.tolist() == [[1, 64]]


def test_checkpoints_do_not_change_an_overlapped_run(tmp_path):
    train(TINY["ppo"].replace(checkpoint_seconds=1e-9), tmp_path / "always")
    train(TINY["ppo"], tmp_path / "never")
    assert_same_run(tmp_path / "always", tmp_path / "never")


def test_training_ends_after_the_last_overlapped_update():
    class FinalWeights(RolloutSpy):
        def _on_training_end(self):
            self.weights = get_weights(self.model)

    model = make_model(overlap=True).learn(256, callback := FinalWeights())
    assert_same(callback.weights, get_weights(model))
    assert model.logger.name_to_value["train/n_updates"] == 4


def test_target_kl_excludes_the_previous_overlapped_update():
    model = make_model(overlap=True, target_kl=1e-9, learning_rate=0.01).learn(6 * 128)
    # Each update's first minibatch has no divergence, and its second exceeds the target.
    assert {state["step"].item() for state in model.policy.optimizer.state.values()} == {6}
    assert model.logger.name_to_value["train/n_updates"] == 6


def test_recentering_keeps_the_importance_weighted_gradient():
    model = make_model(learning_rate=0.01, clip_range=100.0)
    batch, options = collect_rollout(model).buffer.get_transitions(), model.get_loss_options()
    recentered = update.recenter_on_policy(model.policy, batch, None)
    assert (recentered.log_probs - batch.log_probs).abs().max() > 0.01
    losses = [update.compute_loss(model.policy, batch, options)[0]]
    losses.append(update.compute_loss(model.policy, recentered, options._replace(clip_range=1e-3))[0])
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.policy.action_net.weight) for loss in losses))


def test_callbacks_see_what_sb3_provides():
    def describe(values):
        names = ("obs_tensor", "actions", "clipped_actions", "values", "log_probs", "new_obs", "rewards", "dones")
        return {name: (type(values[name]), len(values[name])) for name in names} | {"shape": values["values"].shape}

    class Inspector(BaseCallback):
        def _on_step(self):
            self.description = describe(self.locals)
            return True

        def _on_rollout_end(self):
            with torch.no_grad():
                expected = self.model.policy.predict_values(torch.as_tensor(self.locals["new_obs"]))
            torch.testing.assert_close(self.locals["values"], expected)
            assert self.locals["n_steps"] == 16
            assert len(next(self.model.rollout_buffer.get()).actions) == 128

    actual, expected = make_model(clip_range_vf=1), make_model(clip_range_vf=1, rollout_buffer_class=RolloutBuffer)
    inspectors = Inspector(), Inspector()
    for model, inspector in zip((actual, expected), inspectors, strict=True):
        model.learn(256, inspector)
    assert inspectors[0].description == inspectors[1].description
    assert actual.logger.name_to_value.keys() == expected.logger.name_to_value.keys()
    assert_same(get_weights(actual), get_weights(make_model(clip_range_vf=1).learn(256)))
