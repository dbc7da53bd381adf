"""The rules, against episodes recorded from real PLE."""

import hashlib

import gymnasium as gym
import numpy as np
import pytest
from helpers import collect_rollout, load_traces, sample_actions

from flappy_gym import GAMES
from flappy_gym.kernels.random import FIRST_TRAINING_COURSE, uniform


def hash_frame(frame):
    return hashlib.sha256(frame.tobytes()).hexdigest()[:8]


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("game", GAMES)
def test_ple_traces_replay(game, vector):
    for trace in load_traces(game):
        kwargs = {"course": trace["course"], "render_mode": "rgb_array", **trace["settings"]}
        env = gym.make_vec(f"{game}State-v0", 2, **kwargs) if vector else gym.make(f"{game}State-v0", **kwargs)
        select_row = (lambda batch: batch[1]) if vector else (lambda value: value)
        states, rewards, terminations, frames = [select_row(env.reset()[0])], [], [], []
        for action in map(int, trace["actions"]):
            state, reward, terminated, _, _ = env.step([1 - action, action] if vector else action)
            states.append(select_row(state))
            rewards.append(select_row(reward))
            terminations.append(select_row(terminated))
            if "frames" in trace:
                frames.append(hash_frame(select_row(env.render())))
        np.testing.assert_allclose(states, trace["states"], rtol=1e-7, atol=1e-6)
        assert rewards == trace["rewards"]
        assert terminations == [False] * (len(terminations) - 1) + [trace["terminated"]]
        assert frames == trace.get("frames", [])


def test_courses_never_change():
    assert uniform(0, 0, 0) == 0.8833108082136426
    assert uniform(1, 0, 0) == 0.7497482413580301
    assert uniform(7, 3, 100) == 0.27283283321549967


def test_a_seed_fixes_a_sequence_of_courses_that_evaluation_never_uses():
    def draw_courses(seed):
        env = gym.make("FlappyBirdState-v0")
        return [env.reset(seed=seed)[1]["course"]] + [env.reset()[1]["course"] for _ in range(20)]

    assert draw_courses(1) == draw_courses(1)
    assert len({*draw_courses(1), *draw_courses(2)}) == 42
    assert min(draw_courses(1)) >= FIRST_TRAINING_COURSE


def test_course_option_lasts_one_episode():
    env = gym.make("PixelcopterState-v0", course=5)
    assert [env.reset(options=options)[1]["course"] for options in (None, {"course": 9}, None)] == [5, 9, 5]


def test_holding_the_key_cancels_every_other_climb():
    env = gym.make("FlappyBirdState-v0")
    env.reset(seed=0)
    assert [env.step(1)[0][1] for _ in range(4)] == [-8, 0, -8, 0]


@pytest.mark.parametrize("game", GAMES)
def test_frame_skip_acts_on_its_first_tick_and_adds_up_rewards(game):
    rewards = {"positive": 2, "loss": -1, "tick": 0.25}
    skipping, plain = (gym.make(f"{game}State-v0", frame_skip=n, rewards=rewards, course=1) for n in (3, 1))
    skipping.reset()
    plain.reset()
    for action in sample_actions(1, 500):
        state, reward, terminated, _, info = skipping.step(action)
        ticks = [plain.step(action)]
        while len(ticks) < 3 and not ticks[-1][2]:
            ticks.append(plain.step(0))
        assert (state.tolist(), terminated, info) == (ticks[-1][0].tolist(), ticks[-1][2], ticks[-1][4])
        assert reward == sum(tick[1] for tick in ticks)
        if terminated:
            break
    assert terminated


@pytest.mark.parametrize("game", GAMES)
def test_observation_type_does_not_change_episodes(game):
    pixels, state = (
        collect_rollout(gym.make(f"{game}{kind}-v0"), sample_actions(0, 400), seed=0)
        for kind in ("Pixels", "State")
    )
    assert [result[1:] for result in pixels] == [result[1:] for result in state]


@pytest.mark.parametrize(
    ("game", "kwargs"),
    [("Pixelcopter", {})] + [("FlappyBird", {"pipe_gap": gap}) for gap in (1, 100, 323)],
)
def test_states_stay_in_space_on_terminal_ticks(game, kwargs):
    envs = gym.make_vec(f"{game}State-v0", 512, **kwargs)
    rng, flap_probabilities = np.random.default_rng(0), np.linspace(0, 1, 512) ** 3
    assert envs.reset(seed=0)[0] in envs.observation_space
    for _ in range(1000):
        assert envs.step(rng.random(512) < flap_probabilities)[0] in envs.observation_space


def test_seeds_draw_the_courses_of_the_first_release():
    env = gym.make("FlappyBirdState-v0")
    courses = [env.reset(seed=seed)[1]["course"] for seed in (0, None, 2**70 + 5)]
    assert courses == [8685238122592039787, 6601757648975976829, 6533592625704627011]


def draw_from_set(course, count=300):
    env = gym.make("FlappyBirdState-v0", course=course)
    return [env.reset(seed=None if index else 0)[1]["course"] for index in range(count)]


@pytest.mark.parametrize("course", [range(5), range(20, 0, -7), [9, 2, 2**63 - 1], (4,), {8, 1, 5}, np.arange(3)])
def test_a_course_set_is_sampled_uniformly_by_the_seed(course):
    courses = draw_from_set(course)
    assert (
        courses == draw_from_set(course) == draw_from_set(sorted(course) if type(course) is set else list(course))
    )
    assert set(courses) == set(course)
    assert min(map(courses.count, course)) > 300 / len(course) / 2


def test_a_large_range_is_not_expanded():
    courses = draw_from_set(range(2**63))
    assert len(set(courses)) == 300
    assert 0 <= min(courses) < 2**60 < 2**62 < max(courses)


@pytest.mark.parametrize("course", [[], range(0), range(-1, 5), range(2**63 + 1), [0, 1.5], "12", [[1]], True])
def test_an_invalid_course_set_raises(course):
    with pytest.raises(ValueError, match="course must"):
        gym.make("FlappyBirdState-v0", course=course)
