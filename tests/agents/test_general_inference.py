"""Evaluation, videos and play with three actions, wins, sticky actions, option ranges and wrappers."""

import base64
import io
import itertools
import json
import re

import gymnasium as gym
import numpy as np
import pygame
import pytest
import torch
from gymnasium.wrappers.vector import DictInfoToList, TransformAction, TransformObservation, TransformReward
from helpers import assert_same
from PIL import Image
from scipy import stats
from stable_baselines3 import A2C

from flappy_agents import evaluate
from flappy_agents.cli.commands.play import PlaySession
from flappy_agents.cli.display import show_frames
from flappy_agents.inference.actors import ScriptedActor
from flappy_agents.inference.loading import resolve_actor
from flappy_agents.inference.statistics import compute_score_per_crash, compute_win_rate, format_evaluation
from flappy_agents.video import frames, record_video
from flappy_gym.heuristics import Adviser
from flappy_gym.heuristics import registry as heuristic_registry
from flappy_gym.rendering import window

pytestmark = pytest.mark.usefixtures("pong")


def play_steer_episode(env, course):
    """Return the raw observations of an episode, its return and its last info."""
    observations, total = [env.reset(seed=course, options={"course": course})[0]], 0
    adviser, terminated = Adviser(env, "steer"), False
    while not terminated:
        observation, reward, terminated, _, info = env.step(adviser()[0])
        observations.append(observation)
        total += reward
    return observations, total, info


def test_wins_are_not_crashes():
    kwargs = {"frame_skip": 3, "repeat_action_probability": 0.5}
    result, env = evaluate("steer", 12, game="Pong", **kwargs), gym.make("PongState-v0", **kwargs)
    expected = [play_steer_episode(env, course)[1:] for course in range(12)]
    assert result.returns.tolist() == [total for total, _ in expected]
    assert result.won.tolist() == [info["won"] for _, info in expected]
    summary, win_count = result.summary(), result.won.sum()
    assert 0 < win_count < 12
    assert (summary["wins"], summary["score_per_crash"]["crashes"]) == (win_count, 12 - win_count)
    assert f"win rate {win_count / 12:.1%}" in format_evaluation(summary)
    assert "crash" not in format_evaluation(summary)
    assert "win_rate" not in evaluate("steer", 2, 10).summary()


@pytest.mark.parametrize("count", [0, 1, 37, 2000])
def test_intervals_equal_scipys(count):
    mask = np.arange(2000) < count
    rate, expected = compute_win_rate(mask), stats.binomtest(count, 2000).proportion_ci(method="wilson")
    assert (rate["low"], rate["high"]) == pytest.approx(tuple(expected))
    low = compute_score_per_crash(np.ones(2000), mask)["low"]
    assert low == pytest.approx(2000 / stats.gamma.ppf(0.975, count + 1))


def test_random_actor_takes_every_action():
    select_actions = ScriptedActor("random", "Pong").make_action_fn(gym.make_vec("PongState-v0", 99), True)
    assert set(select_actions(None, np.arange(99))) == {0, 1, 2}


def test_model_has_a_logit_for_each_action_and_must_match_the_envs():
    model = A2C("MlpPolicy", gym.make("PongState-v0"), seed=1, device="cpu")
    with torch.no_grad():
        for weight in model.policy.parameters():
            weight.normal_()
    (space := gym.make_vec("PongState-v0", 200).observation_space).seed(0)
    expected = model.predict(states := space.sample(), deterministic=True)[0]
    assert set(expected) == {0, 1, 2}
    opaque_model = type("OpaqueModel", (), {"predict": staticmethod(model.predict)})()
    for agent in (model, opaque_model):
        assert_same(resolve_actor(agent, env_id="PongState-v0").logits(states).argmax(1), expected)
    with pytest.raises(ValueError, match=r"actions are Discrete\(3\), and PongUpDownState-v0 has Discrete\(2\)"):
        evaluate(model, env_id="PongUpDownState-v0")


@pytest.mark.parametrize(
    ("game", "kwargs"),
    [
        ("Pong", {}),
        ("Pong", {"repeat_action_probability": 0.3}),
        ("FlappyBird", {"repeat_action_probability": 0.3}),
    ],
)
def test_video_shows_the_episode_that_the_actor_plays(monkeypatch, game, kwargs):
    monkeypatch.setattr(frames, "draw_overlay", lambda screen, _, caption, __: (screen, caption))
    expected = play_steer_episode(gym.make(f"{game}Pixels-v0", frame_skip=2, **kwargs), 0)[0][1:-1][:100]
    generator = frames.generate_frames(resolve_actor("steer", game=game, frame_skip=2, **kwargs), advice="steer")
    screens, captions = zip(*itertools.islice(generator, 1, 2 * len(expected), 2), strict=True)
    assert_same(list(screens), expected)
    pairs = {tuple(re.findall(r": (\w+)", caption)) for caption in captions}
    assert {played for _, played in pairs} == set(gym.make(f"{game}State-v0").unwrapped.game.actions)
    assert any(advised != played for advised, played in pairs) == bool(kwargs)


def test_play_holds_keys_only_in_a_game_that_repeats_actions(monkeypatch):
    def play_events(game, events):
        env, actions = gym.make(f"{game}Pixels-v0").unwrapped, []
        session, step = PlaySession(env), env.step
        monkeypatch.setattr(env, "step", lambda action: actions.append(action) or step(action))
        keys = show_frames(game, itertools.repeat(session.frame), 0)
        next(keys)
        (target,) = (
            candidate._window for candidate in window._WINDOWS if candidate._title == game and candidate.is_open
        )
        for event in events:
            if event:
                pygame.event.post(pygame.event.Event(event[0], key=event[1], window=target))
            session.handle_keys(*next(keys))
        keys.close()
        return actions

    press_up, release_up = (pygame.KEYDOWN, pygame.K_UP), (pygame.KEYUP, pygame.K_UP)
    events = [None, press_up, None, (pygame.KEYDOWN, pygame.K_s), None, (pygame.KEYUP, pygame.K_s), release_up]
    assert play_events("Pong", events) == [1, 1, 2, 2, 1, 0]
    assert play_events("FlappyBird", events) == [1, 0, 0, 0, 0, 0]


def test_eval_takes_a_gap_range_and_sticky_actions(run_cli):
    def run_eval(*flags):
        return json.loads(run_cli("eval", "steer", "--games", 20, "--max-ticks", 2000, "--json", *flags))

    summary = run_eval("--pipe-gap", "90-150")
    assert summary["conditions"]["env_kwargs"] == {"pipe_gap": "90-150"}
    assert summary["steps"] == evaluate("steer", 20, 2000, pipe_gap=range(90, 151)).steps.tolist()
    assert summary["steps"] != run_eval("--pipe-gap", 90)["steps"]
    sticky = run_eval("--repeat-action-probability", 0.25)
    assert sticky == run_eval("--repeat-action-probability", 0.25)
    assert sticky["score"]["mean"] < run_eval()["score"]["mean"]


@pytest.mark.parametrize("game", ["FlappyBird", "Pong"])
def test_wrappers_apply_to_each_envs_first_episode(game):
    expected = evaluate("steer", 9, 2500, game=game)
    wrappers = [lambda envs: TransformReward(envs, lambda rewards: 2 * rewards), DictInfoToList]
    result = evaluate("steer", 9, 2500, game=game, wrappers=wrappers)
    assert len(set(expected.steps)) > 1
    assert result.conditions["wrappers"] == ["TransformReward", "DictInfoToList"]
    assert_same(vars(result), vars(expected) | {"returns": 2 * expected.returns, "conditions": result.conditions})


def test_wrappers_change_actions_and_observations_or_are_rejected(monkeypatch):
    def clear_observations(envs):
        return TransformObservation(envs, np.zeros_like)

    def run(agent, *wrappers):
        return evaluate(agent, 3, 300, wrappers=wrappers).steps.tolist()

    assert run("planner", lambda envs: TransformAction(envs, np.zeros_like)) == [33] * 3
    assert run("flappy-ppo", clear_observations) != run("flappy-ppo") == [150] * 3
    monkeypatch.setattr(heuristic_registry, "_HEURISTICS", dict(heuristic_registry._HEURISTICS))
    heuristic_registry.register_heuristic("hover", lambda state: int(state[0] > 256))
    assert run("hover", clear_observations) == [33] * 3 != run("hover")
    with pytest.raises(ValueError, match="'planner' cannot use the observations"):
        run("planner", clear_observations)
    with pytest.raises(ValueError, match=r"wrappers\[0\] must return a vector env"):
        run("planner", print)
    with pytest.raises(ValueError, match="wrappers must be a list"):
        evaluate("planner", wrappers=clear_observations)


def test_recorded_video_displays_inline_and_is_replaced_on_request(tmp_path):
    record_video("steer", path := tmp_path / "a.gif", 0.1)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        record_video("steer", path, 0.1)
    video = record_video("steer", path, 0.1, game="Pong", overwrite=True)
    content = re.fullmatch(r'<img src="data:image/gif;base64,(\S+)" .*>', video._repr_html_())[1]
    assert Image.open(io.BytesIO(base64.b64decode(content))).size == (512, 384)
    assert path.samefile(video)
    assert record_video("steer", tmp_path / "a.mp4", 0.1)._repr_html_().startswith('<video src="data:video/mp4')
