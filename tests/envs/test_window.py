"""Human mode, on SDL's dummy driver."""

import os

import gymnasium as gym
import pytest
from helpers import run_python

pygame = pytest.importorskip("pygame")
play = pytest.importorskip("gymnasium.utils.play").play


def make_human_env(env_id="PixelcopterState-v0", **kwargs):
    env = gym.make(env_id, render_mode="human", **kwargs)
    env.reset(seed=0)
    return env, env.unwrapped.core._window


@pytest.mark.parametrize(("frame_skip", "render_fps", "seconds"), [(1, None, 0.2), (3, None, 0.2), (1, 300, 0.02)])
def test_human_mode_follows_render_fps(monkeypatch, frame_skip, render_fps, seconds):
    clock = [1000.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr("time.sleep", lambda duration: clock.append(clock.pop() + duration))
    env, _ = make_human_env(frame_skip=frame_skip)
    if render_fps:
        env.metadata["render_fps"] = render_fps
    for _ in range(6 // frame_skip):
        clock[0] += 0.001  # the agent's computation
        env.step(0)
    assert clock[0] - 1000 == pytest.approx(seconds)
    env.close()


def test_closing_one_window_leaves_the_others():
    (first, closed), (second, clicked), (third, reference) = (
        make_human_env(),
        make_human_env("FlappyBirdState-v0"),
        make_human_env(),
    )
    first.close()
    pygame.event.post(pygame.event.Event(pygame.WINDOWCLOSE, window=clicked._window))
    third.step(0)
    assert (closed.is_open, clicked.is_open, reference.is_open) == (False, False, True)
    assert second.step(0)[0][0] == 248
    third.close()


def test_the_window_shows_the_enlarged_frame():
    env, window = make_human_env()
    expected = gym.make("PixelcopterPixels-v0").reset(seed=0)[0].repeat(10, 0).repeat(10, 1)
    assert (pygame.surfarray.array3d(window._window.get_surface()).swapaxes(0, 1) == expected).all()
    env.close()


def test_missing_display_warns():
    script = "import gymnasium; gymnasium.make('flappy_gym:FlappyBirdState-v0', render_mode='human').reset()"
    assert (
        "no display" in run_python("-c", script, env=os.environ | {"SDL_VIDEODRIVER": "x11", "DISPLAY": ""}).stderr
    )


@pytest.mark.parametrize("is_reinitialized", [False, True])
def test_closing_human_rendering_leaves_other_windows_working(is_reinitialized):
    env, window = make_human_env()
    other = gym.wrappers.HumanRendering(gym.make("FlappyBirdState-v0", render_mode="rgb_array"))
    other.reset()
    other.close()
    if is_reinitialized:
        pygame.display.init()
    env.step(0)
    assert window.is_open
    assert window._window.title == "Pixelcopter"
    env.close()


def test_gymnasiums_play_uses_the_key_map():
    actions = []

    def record_action(previous, observation, action, *_):
        actions.append(action)
        event_type = (pygame.KEYDOWN, pygame.KEYUP, pygame.QUIT)[min(len(actions), 3) - 1]
        pygame.event.post(pygame.event.Event(event_type, key=pygame.K_SPACE))

    play(gym.make("PixelcopterState-v0", render_mode="rgb_array"), callback=record_action)
    assert actions == [0, 1, 0]
