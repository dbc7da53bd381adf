"""Loading, exporting and evaluating agents."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import assert_same, run_python
from sb3_contrib import QRDQN, RecurrentPPO
from scipy import stats
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.vec_env import VecNormalize
from tiny_runs import TINY

from flappy_agents import REINFORCE, evaluate, load, make_vec_env, train
from flappy_agents.analysis import game_observations
from flappy_agents.errors import RunError
from flappy_agents.inference import evaluation
from flappy_agents.inference.loading import resolve_actor
from flappy_agents.inference.statistics import compute_score_per_crash, format_evaluation

STATE_ID = "PixelcopterState-v0"


def play_episode_lengths(model, course_count, normalize=lambda observation: observation):
    """The reference for `evaluate`: one episode at a time, through SB3's predict."""
    env, lengths = gym.make(STATE_ID, max_episode_steps=200), []
    for course in range(course_count):
        observation, state, is_done = env.reset(options={"course": course})[0], None, False
        lengths.append(0)
        while not is_done:
            action, state = model.predict(normalize(observation), state, np.array([not lengths[-1]]), True)
            observation, _, terminated, truncated, _ = env.step(action)
            lengths[-1] += 1
            is_done = terminated or truncated
    return lengths


class HoverModel:
    """Has only `predict`. Its recurrent state counts the steps since each env's last flap."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        heights = np.atleast_2d(observation)[:, 0]
        counts = np.where(episode_start, 9, 0 if state is None else state + 1)
        actions = (heights > 25) & (counts > 7)
        return actions.astype(int).reshape(observation.shape[:-1]), np.where(actions, 0, counts)


@pytest.mark.parametrize("name", ["dqn", "reinforce"])
def test_loaded_agent_plays_its_env_and_never_unpickles(runs, name, monkeypatch):
    load(runs / name)  # Numba unpickles its own cache, once for each kernel
    with monkeypatch.context() as patch:
        for function in ("pickle.load", "cloudpickle.loads", "torch.load", "gymnasium.make_vec"):
            patch.setattr(function, None)
        agent = load(runs / name)
    env = gym.make(agent.env_id, **agent.env_kwargs)
    observations = [env.reset(seed=0)[0]] + [env.step(0)[0] for _ in range(3)]
    actions = [agent.predict(observation, deterministic=True)[0] for observation in observations]
    assert all(action in env.action_space for action in actions)
    assert_same(np.array(actions), agent.policy.predict(np.stack(observations), deterministic=True)[0])


@pytest.mark.filterwarnings("error:`n_steps")
def test_exported_zips_open_in_plain_sb3(runs, tmp_path):
    train(TINY["dqn-state"], tmp_path / "run")
    for name, run in (("pixels", runs / "dqn"), ("state", tmp_path / "run")):
        agent, path = load(run), tmp_path / f"{name}.zip"
        agent.export(path)
        stock, observations = DQN.load(path, device="cpu"), game_observations(agent, 60)
        values = stock.q_net(stock.policy.obs_to_tensor(observations)[0]).detach().numpy()
        np.testing.assert_allclose(values[:, 1] - values[:, 0], agent.logits(observations), atol=1e-5)
        assert_same(evaluate(path, 3, 90, allow_pickle=True).steps, evaluate(agent, 3, 90).steps)
        with pytest.raises(RunError, match="allow_pickle=True"):
            evaluate(path)
    script = """
import sys, stable_baselines3
sys.modules["flappy_agents"] = None
print([stable_baselines3.DQN.load(name).policy_class.__name__ for name in ("pixels", "state")])
"""
    assert run_python("-c", script, cwd=tmp_path).stdout == "['CnnPolicy', 'DQNPolicy']\n"


def test_ancestors_courses_are_left_out_and_no_local_path_is_exported(tmp_path):
    config = TINY["reinforce-state"].replace(games=20)
    train(config.replace(course=0), tmp_path / "first")
    train(config.replace(course="2-3", start_from=tmp_path / "first"), tmp_path / "second")
    train(config.replace(start_from=tmp_path / "second"), tmp_path / "third")
    (tmp_path / "first").rename(tmp_path / "moved")
    load(tmp_path / "third").export(exported := tmp_path / "agent.safetensors")
    assert str(tmp_path).encode() not in exported.read_bytes()
    for agent in (tmp_path / "third", exported):
        assert evaluate(agent, 3, 10).courses.tolist() == [1, 4, 5]
    seen = evaluate(exported, max_ticks=10, course=range(2, 4))
    assert (seen.courses.tolist(), seen.conditions["courses"]) == ([2, 3], "training")


def test_returns_use_default_rewards_and_conditions_are_reported(tmp_path):
    summary = train(TINY["reinforce"].replace(games=20, tick_reward=1), tmp_path)
    assert summary["returns"] == [score - 5 for score in summary["scores"]]
    assert summary["conditions"]["env_kwargs"]["pipe_gap"] == 100
    assert "pipe_gap=100, default rewards, sampled actions" in format_evaluation(summary)
    assert evaluate(tmp_path, 2, rewards={"loss": -7}).returns.tolist() == [-7, -7]


def test_run_directory_has_precedence_over_a_heuristics_name(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(runs / "reinforce", tmp_path / "planner")
    assert resolve_actor("planner", checkpoint="best").config.algorithm == "reinforce"


def test_score_per_crash_has_a_poisson_interval():
    result = evaluate("steer", 30, 300)
    ratio, crashes = result.summary()["score_per_crash"], (~result.truncated).sum()
    assert 0 < crashes < 30
    assert ratio["value"] == result.scores.sum() / crashes
    bounds = stats.chi2.ppf([0.975, 0.025], [2 * crashes + 2, 2 * crashes]) / 2
    low, high = result.scores.sum() / bounds
    assert ratio["low"] == pytest.approx(low)
    assert high <= ratio["high"] < 1.5 * high
    crash_free = evaluate("planner", 2, 200).summary()
    assert crash_free["score_per_crash"]["value"] is None
    assert "no crash in a score of 8" in format_evaluation(crash_free)


def test_score_per_crash_interval_covers_the_scores_variance_when_every_episode_crashes():
    ratio = compute_score_per_crash(np.repeat([0, 1], [92, 8]), np.ones(100, bool))
    assert (ratio["value"], ratio["crashes"]) == (0.08, 100)
    np.testing.assert_allclose(
        [ratio["low"], ratio["high"]], stats.binom.interval(0.95, 100, 0.08) / np.array(100), atol=0.011
    )


def test_batches_do_not_change_the_result(monkeypatch):
    expected, fractions = evaluate("steer", 11, 900), []
    monkeypatch.setattr(evaluation, "BATCH_EPISODES", 4)
    assert_same(vars(evaluate("steer", 11, 900, on_progress=fractions.append)), vars(expected))
    assert fractions == sorted(fractions)


@pytest.mark.parametrize("algorithm", [PPO, A2C, DQN, QRDQN, RecurrentPPO, REINFORCE])
def test_any_sb3_model_evaluates_live_and_from_its_zip(algorithm, tmp_path):
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    model = algorithm(policy, gym.make(STATE_ID), seed=1, device="cpu")
    with torch.no_grad():
        for weight in model.policy.parameters():
            weight.normal_()
    model.save(tmp_path / "model.zip")
    expected = play_episode_lengths(model, 6)
    assert evaluate(model, 6, 200, env_id=STATE_ID).steps.tolist() == expected
    assert evaluate(tmp_path / "model.zip", 6, 200, env_id=STATE_ID, allow_pickle=True).steps.tolist() == expected
    (space := gym.make_vec(STATE_ID, 9).observation_space).seed(0)
    states = space.sample()
    np.testing.assert_array_equal(
        resolve_actor(model).logits(states) > 0, model.predict(states, deterministic=True)[0]
    )


def test_recurrent_state_follows_each_episode():
    expected = play_episode_lengths(HoverModel(), 12)
    assert len(set(expected)) > 3
    assert evaluate(HoverModel(), 12, 200, env_id=STATE_ID).steps.tolist() == expected


def test_models_vec_normalize_is_applied():
    env = VecNormalize(make_vec_env(STATE_ID, 8))
    model = PPO("MlpPolicy", env, 3e-3, n_steps=128, batch_size=256, seed=0, device="cpu").learn(4096)
    expected = play_episode_lengths(model, 8, env.normalize_obs)
    assert evaluate(model, 8, 200, env_id=STATE_ID).steps.tolist() == expected != play_episode_lengths(model, 8)


@pytest.mark.parametrize(
    ("agent", "kwargs", "message"),
    [
        (HoverModel(), {}, "pass env_id"),
        (HoverModel(), {"env_id": "CartPole-v1"}, "must be a flappy-gym id"),
        ("flappy-dqn", {"env_id": STATE_ID}, "plays FlappyBirdPixels-v0"),
        ("flappy-dqn", {"preprocess": "dqn"}, r"takes observations of shape \(2, 52, 36\)"),
        ("flappy-dqn", {"deterministic": False}, "no action distribution"),
        ("steer", {"deterministic": False}, "no action distribution"),
        ("steer", {"checkpoint": "best"}, "only a run directory"),
        ("steer", {"max_episode_steps": 5}, "max_ticks"),
        ("steer", {"games": 5, "course": [1, 2]}, "exceeds the 2 given courses"),
        ("steer", {"games": 2_000_000}, "games must be"),
    ],
)
def test_invalid_evaluation_is_rejected(agent, kwargs, message):
    with pytest.raises(ValueError, match=message):
        evaluate(agent, **kwargs)


@pytest.mark.parametrize("name", ["flappy-ppo", "flappy-dqn", "flappy-shallow"])
def test_changed_weights_are_used_and_exported(name, tmp_path):
    agent = load(name)
    observations = make_vec_env(agent.env_id, 64, seed=0, **agent.env_kwargs).reset()
    original_logits = agent.logits(observations)
    for parameter in agent.policy.parameters():
        parameter.data.zero_()
    agent.export(tmp_path / "changed.safetensors")
    assert original_logits.all()
    assert not agent.logits(observations).any()
    assert not load(tmp_path / "changed.safetensors").logits(observations).any()
