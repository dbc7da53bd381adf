"""Input centering, the player tracker, restarts, and the preset that combines them."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import stable_baselines3
import torch
from helpers import ROOT, assert_same
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from tiny_runs import assert_same_run

from flappy_agents import PPO, PRESETS, analysis, load, make_vec_env, train
from flappy_agents.ppo.features import track_thin_object
from flappy_agents.ppo.restarts import RestartPool
from flappy_gym.heuristics import Adviser

SMALL = PRESETS["ppo"].replace(
    steps=6144, n_envs=32, batch_size=256, net_arch=[16], centering_steps=4096, eval_games=0, device="cpu"
)


def create_model(env, **kwargs):
    return PPO("MlpPolicy", env, n_steps=32, batch_size=256, n_epochs=1, seed=0, device="cpu", **kwargs)


class ObservationRecorder(BaseCallback):
    def _on_training_start(self):
        self.observations = []

    def _on_step(self):
        self.observations.append(self.locals["obs_tensor"].clone())
        return True


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [("FlappyBirdState-v0", {}), ("FlappyBirdPixels-v0", {"preprocess": "Grayscale(), Resize(16, 9), Stack(2)"})],
)
def test_centering_standardizes_the_inputs_and_then_freezes(env_id, kwargs):
    model = create_model(make_vec_env(env_id, 16, **kwargs), policy_kwargs={"centering_steps": 1024})
    model.learn(1024, recorder := ObservationRecorder())
    observations = torch.cat(recorder.observations)
    features = model.policy.compute_features(observations)
    assert features.mean(0).abs().max() < 1e-2
    assert 0.6 < features.square().mean() < 1.01
    model.learn(512, reset_num_timesteps=False)
    assert torch.equal(model.policy.compute_features(observations), features)


@pytest.mark.parametrize(("game", "shape"), [("FlappyBird", (6, 32, 9)), ("Pixelcopter", (6, 48, 12))])
def test_the_ppo_pipeline_halves_each_side(game, shape):
    assert gym.make(f"{game}Pixels-v0", preprocess="ppo").observation_space.shape == shape


def test_the_tracker_follows_the_copter():
    envs = gym.make_vec("PixelcopterPixels-v0", 16, preprocess="ppo").unwrapped
    envs.reset(seed=0)
    adviser, errors = Adviser(envs, "steer"), []
    for _ in range(300):
        observations, _, terminated, _, _ = envs.step(adviser())
        rows = track_thin_object(torch.from_numpy(observations[..., 4]))[:, -1].numpy()
        errors += (rows - (envs.get_states()[:, 0].astype(int) - 1))[~terminated].tolist()
    assert np.mean(np.array(errors) == 0) > 0.99


@pytest.mark.parametrize(("game", "columns"), [("Pixelcopter", (3, 4)), ("FlappyBird", (-1,))])
def test_a_tracking_run_resumes_and_exports(tmp_path, game, columns):
    config = SMALL.replace(game=game)
    train(config, tmp_path / "unbroken")
    train(config.replace(steps=3072), tmp_path / "resumed")
    train(config, tmp_path / "resumed", resume=True)
    assert_same_run(tmp_path / "unbroken", tmp_path / "resumed")

    agent = load(tmp_path / "resumed")
    assert agent.policy.features_extractor.column in columns
    observations = analysis.game_observations(agent, 40)
    agent.export(tmp_path / "agent.safetensors")
    assert_same(load(tmp_path / "agent.safetensors").logits(observations), agent.logits(observations))
    agent.export(tmp_path / "agent.zip")
    policy = stable_baselines3.PPO.load(tmp_path / "agent.zip", device="cpu").policy
    logits = policy.get_distribution(torch.from_numpy(observations)).distribution.logits.detach()
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], agent.logits(observations), atol=1e-5)


def test_weights_without_centering_keep_their_outputs_as_a_starting_point(tmp_path):
    config = SMALL.replace(observation="state", steps=1024)
    train(config.replace(centering_steps=0), tmp_path / "source")
    train(
        config.replace(start_from=tmp_path / "source", learning_rate=1e-12, final_learning_rate=None),
        tmp_path / "run",
    )
    source, tuned = load(tmp_path / "source"), load(tmp_path / "run")
    observations = analysis.game_observations(source, 40)
    np.testing.assert_allclose(tuned.logits(observations), source.logits(observations), atol=1e-5)


def test_a_restart_precedes_its_crash_by_4_to_23_steps():
    env = make_vec_env("FlappyBirdState-v0", 8, seed=0)
    pool, observations, adviser = RestartPool(env, 2), env.reset(), Adviser(env.envs, "steer")
    for step in range(200):
        pool.record_state()
        # Env 7 stops flapping, and is the first to crash.
        observations, rewards, dones, infos = env.step(adviser() * ((np.arange(8) < 7) | (step < 30)))
        pool.record_outcome(rewards, dones, infos)
        if dones.any():
            break
    assert dones.tolist() == [False] * 7 + [True]
    restarted, snapshot = pool.restart_envs(observations, np.random.default_rng(0)), env.envs.snapshot()
    assert snapshot["course"][:2].tolist() == [infos[7]["course"]] * 2
    assert all(4 <= step - restart_step <= 23 for restart_step in snapshot["steps"][:2])
    assert_same(restarted, env.envs.get_states())
    assert_same(restarted[2:], observations[2:])


def test_a_crash_after_a_restart_stays_out_of_the_pool():
    env = make_vec_env("FlappyBirdState-v0", 2, seed=0)
    pool, observations, adviser = RestartPool(env, 1), env.reset(), Adviser(env.envs, "steer")
    for _ in range(64):
        pool.record_state()
        observations, rewards, dones, infos = env.step(adviser() * np.array([0, 1]))
        pool.record_outcome(rewards, dones, infos)
    assert env.lengths[0] < env.lengths[1] == 64
    assert pool.restart_envs(observations, np.random.default_rng(0)) is observations


@pytest.mark.parametrize("preprocess", ["ppo", "difference", "Subsample(8)"])
def test_a_restart_has_the_observation_of_its_state(preprocess):
    env = create_model(make_vec_env("FlappyBirdPixels-v0", 2, preprocess=preprocess)).get_env()
    pool, history = RestartPool(env, 1), [env.reset()]
    dones = np.zeros(2, bool)
    while not dones[1]:
        pool.record_state()
        observations, rewards, dones, infos = env.step(np.array([0, 1]))
        pool.record_outcome(rewards, dones, infos)
        history.append(observations)
    for _ in range(32):
        pool.record_outcome(np.zeros(2), np.zeros(2, bool), infos)
    restarted = pool.restart_envs(observations, np.random.default_rng(0))
    assert_same(restarted[0], history[pool.env.envs.snapshot()["steps"][0]][1])


def test_restarts_favor_the_states_whose_outcome_varies():
    env = make_vec_env("FlappyBirdState-v0", 61, seed=0)
    pool, observations, rng = RestartPool(env, 60), env.reset(), np.random.default_rng(0)
    for step in range(13):  # env 60 crashes at step 12, which adds its steps 0, 4 and 8
        pool.record_state()
        env.step(np.zeros(61, int))
        pool.record_outcome(-1.0 * (np.arange(61) == 60) * (step == 12), np.zeros(61, bool), [])
    crash_rates, rewards = np.array([0, 0.5, 1]), np.zeros(61)
    for _ in range(8):
        for _ in range(32):
            pool.record_outcome(rewards, np.zeros(61, bool), [])
            rewards[:] = 0
        observations = pool.restart_envs(observations, rng)
        origins = env.envs.snapshot()["steps"][:60] // 4
        rewards[:60] = -1.0 * (rng.random(60) < crash_rates[origins])
    assert np.mean(origins == 1) > 0.75


def test_the_learning_rate_and_the_entropy_bonus_decay_by_a_power(tmp_path):
    config = SMALL.replace(observation="state", steps=2048, decay_steps=4096, decay_power=3, overlap=False)
    train(config, tmp_path, callback=(recorder := ObservationRecorder()))
    assert recorder.model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(1e-5 + (4.5e-3 - 1e-5) / 8)
    assert recorder.model.get_loss_options().ent_coef == pytest.approx(0.005 + 0.015 / 8)


def test_weight_decay_shrinks_the_hidden_matrices(tmp_path):
    norms = []
    for weight_decay in (0, 10):
        train(SMALL.replace(weight_decay=weight_decay), run_directory := tmp_path / str(weight_decay))
        norms.append(load(run_directory).policy.features_extractor.frame_pair_layer.weight.norm())
    assert norms[1] < norms[0] / 2


def test_the_network_and_its_input_follow_each_other():
    assert PRESETS["ppo"].replace(preprocess="difference").network == "dense"
    assert PRESETS["ppo"].replace(preprocess="dqn", network="tracking").network == "tracking"
    assert PRESETS["ppo"].replace(network="cnn").preprocess == "dqn"


def test_partial_episodes_stay_out_of_the_logs(tmp_path):
    train(SMALL.replace(observation="state", frame_skip=1, restart_fraction=0.5, steps=8192), tmp_path)
    episodes = pd.read_csv(tmp_path / "games.csv")
    assert episodes["course"].is_unique
    assert 0.7 * 4096 < episodes["steps"].sum() <= 4096


def test_an_env_reports_all_episodes_again_after_training():
    model = create_model(env := make_vec_env("FlappyBirdState-v0", 4), restart_fraction=0.5).learn(256)
    assert len(evaluate_policy(model, env, 8, return_episode_rewards=True)[0]) == 8


def test_restarts_refuse_an_env_that_they_cannot_restore():
    with pytest.raises(ValueError, match="restart_fraction needs an env from make_vec_env"):
        create_model(VecNormalize(make_vec_env("FlappyBirdState-v0", 8)), restart_fraction=0.5)
    with pytest.raises(ValueError, match="restart_fraction needs at least 2 envs"):
        create_model(make_vec_env("FlappyBirdState-v0", 1), restart_fraction=0.5)


class ThreeArmedBandit(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.integers(3)
        return np.eye(3, dtype=np.float32)[self.target], {}

    def step(self, action):
        return np.zeros(3, np.float32), float(action == self.target), True, False, {}


def test_ppo_learns_each_of_three_actions():
    model = create_model(make_vec_env(ThreeArmedBandit, 8), learning_rate=0.01, sample_fraction=0.5).learn(5000)
    assert model.predict(np.eye(3, dtype=np.float32), deterministic=True)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("observation", ["pixels", "state"])
def test_a_plugin_game_gets_the_ppo_preset(run_cli, tmp_path, observation):
    flags = f"--game Pong --observation {observation} --steps 2048 --n-envs 16 --eval-games 2 --eval-ticks 200"
    run_cli("train", "--plugin", ROOT / "examples/pong.py", *flags.split(), "--out", tmp_path)
    agent = load(tmp_path)
    assert (agent.config.preset, agent.policy.action_space.n) == ("ppo", 3)
