"""The drop-in class and the gym-games ids, where the differential test does not reach."""

import copy
import json
import pickle
import pkgutil
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import run_python

from flappy_gym.kernels.random import FIRST_TRAINING_COURSE
from flappy_gym.ple import PLE, FlappyBird, Pixelcopter
from flappy_gym.preprocess import Grayscale
from flappy_gym.rendering.renderer import Renderer


def collect_states(player, step_count=150):
    states = []
    for step in range(step_count):
        if player.game_over():
            player.reset_game()
        player.act(119 if step % 12 == 0 else None)
        states.append(player.getGameState())
    return states


@pytest.mark.parametrize(
    ("game_class", "kwargs"),
    [(FlappyBird, {"theme": theme}) for theme in ("varied", "fixed", "black")] + [(Pixelcopter, {"height": 75})],
)
def test_frames_and_states_equal_those_of_the_env(game_class, kwargs):
    player = PLE(game_class(**kwargs), rng=5)
    course = FIRST_TRAINING_COURSE + int(np.random.RandomState(5).random_sample() * 2**53)
    env = gym.make(f"{game_class.__name__}Pixels-v0", course=course, **kwargs)
    frame = env.reset()[0]
    for step in range(1000):
        screen = player.getScreenRGB()
        assert screen.flags.c_contiguous
        assert np.array_equal(screen.swapaxes(0, 1), frame)
        assert np.array_equal(player.getScreenGrayscale(), Grayscale()(screen[None])[0])
        assert list(player.getGameState().items()) == list(env.unwrapped.get_game_state().items())
        if player.game_over():
            break
        frame, reward, *_ = env.step(flap := int(step % 18 == 0))
        assert player.act(119 * flap) == reward
    assert player.game_over()


def test_rng_fixes_the_sequence_of_courses():
    expected = collect_states(PLE(Pixelcopter()))
    assert collect_states(PLE(Pixelcopter(), rng=np.random.RandomState(24))) == expected
    assert collect_states(PLE(Pixelcopter(), rng=25)) != expected
    reseeded = PLE(Pixelcopter(), rng=None)
    reseeded.rng.seed(24)
    reseeded.init()
    assert collect_states(reseeded) == expected


def test_assigned_attributes_take_effect():
    player = PLE(Pixelcopter())
    player.fps, player.frame_skip = 60.0, 2
    assert collect_states(player) == collect_states(PLE(Pixelcopter(), fps=60, frame_skip=2))
    player = PLE(FlappyBird())
    player.game.pipe_gap = 200
    player.reset_game()
    state = player.getGameState()
    assert state["next_pipe_bottom_y"] - state["next_pipe_top_y"] == 200
    assert type(state["next_pipe_top_y"]) is int
    with pytest.raises(AttributeError, match="width"):
        player.game.width = 100


@pytest.mark.parametrize(
    ("make_player", "message"),
    [
        (lambda: PLE(FlappyBird(), fps=60), "fps must be 30, not 60"),
        (lambda: PLE(FlappyBird(256, 256)), "width must be 288, not 256"),
        (lambda: PLE(Pixelcopter(), fps=1000), "fps must be an integer from 15 to 150"),
        (lambda: PLE(Pixelcopter(), num_steps=0), "num_steps must be"),
        (lambda: PLE(Pixelcopter(), reward_values={"loss": "x"}), "reward 'loss' must be"),
        (lambda: PLE(Pixelcopter), "game must be a FlappyBird or a Pixelcopter"),
    ],
)
def test_invalid_argument_is_rejected(make_player, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_player()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("ple:PLE", PLE),
        ("games:FlappyBird", FlappyBird),
        ("games.flappybird:FlappyBird", FlappyBird),
        ("games.pixelcopter:Pixelcopter", Pixelcopter),
    ],
)
def test_module_paths_are_those_of_ple(path, expected):
    assert pkgutil.resolve_name(f"flappy_gym.ple.{path}") is expected


def test_action_attributes_are_those_of_ple():
    player = PLE(FlappyBird())
    last_actions = [player.last_action]
    for action in (119, player.game.NOOP, 119, None):
        player.act(action)
        last_actions.append(player.last_action)
    assert last_actions == [[], 119, None, 119, None]
    assert (player.game.NOOP, player.game.game_tick) == (1073741930, 4)
    player.reset_game()
    assert player.last_action == player.action == []


def test_save_screen_names_its_missing_dependency(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pillow"):
        PLE(Pixelcopter()).saveScreen(tmp_path / "screen.png")


def test_gym_games_space_sizes_are_json_serializable():
    env = gym.make("Pixelcopter-PLE-v0")
    assert json.dumps([env.observation_space.shape[0], env.action_space.n]) == "[7, 2]"
    assert env.action_space == gym.spaces.Discrete(2)


def test_unknown_reward_warns():
    with pytest.warns(UserWarning, match=r"\['lose'\] have no effect"):
        PLE(FlappyBird(), reward_values={"lose": -1})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda player: pickle.loads(pickle.dumps(player))])
def test_copy_continues_independently(clone):
    player = PLE(FlappyBird(), display_screen=True)
    collect_states(player, 30)
    assert collect_states(clone(player)) == collect_states(player)


def test_only_force_fps_false_sleeps(monkeypatch):
    delays = []
    monkeypatch.setattr(time, "perf_counter", lambda: 100 + sum(delays))
    monkeypatch.setattr(time, "sleep", delays.append)
    player = PLE(Pixelcopter(), fps=50, num_steps=2)
    player.act(None)
    assert delays == []
    player.force_fps = False
    player.act(None)
    player.act(None)
    assert delays == pytest.approx([0, 0.02, 0.02, 0.02])


def test_frames_are_drawn_only_on_request(monkeypatch):
    monkeypatch.delattr(Renderer, "render")
    player = PLE(FlappyBird())
    collect_states(player)
    with pytest.raises(AttributeError, match="render"):
        player.getScreenRGB()


def test_class_works_without_pygame():
    script = """
import sys
sys.modules["pygame"] = sys.modules["ple"] = None
from flappy_gym.ple import PLE, Pixelcopter
player = PLE(Pixelcopter(), force_fps=False)
print(player.act(119), player.getScreenRGB().shape)
"""
    assert run_python("-c", script).stdout == "0.0 (48, 48, 3)\n"


def test_window_takes_the_flap_key_and_exits_when_closed():
    pygame = pytest.importorskip("pygame")
    player = PLE(Pixelcopter(), fps=150, force_fps=False)
    player.display_screen = True
    player.act(None)
    pygame.display.update()  # as many scripts do
    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_w, window=player._display._window._window))
    player.act(None)
    assert player.getGameState()["player_vel"] > 0
    player.act(None)
    assert player.getGameState()["player_vel"] < 0
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    with pytest.raises(SystemExit):
        player.act(None)


def test_save_screen_writes_the_array(tmp_path):
    image_module = pytest.importorskip("PIL.Image")
    player = PLE(Pixelcopter(60, 50))
    player.saveScreen(tmp_path / "screen.png")
    with image_module.open(tmp_path / "screen.png") as image:
        assert np.array_equal(image, player.getScreenRGB())


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(("env_id", "state_size"), [("Pixelcopter-PLE-v0", 7), ("FlappyBird-PLE-v0", 8)])
def test_gym_games_ids_flap_on_action_0(env_id, state_size):
    env = gym.make(env_id)
    check_env(env)
    assert env.observation_space.shape == (state_size,)
    velocities = []
    for action in (0, 1):
        env.reset(seed=0)
        for _ in range(12):
            env.step(1)
        velocities.append(env.step(action)[0][1])
    assert velocities[0] < velocities[1]
    assert env.render(mode="rgb_array").shape == (env.game.height, env.game.width, 3)


def test_gym_games_ids_take_game_arguments():
    env = gym.make("flappy_gym.ple:Pixelcopter-PLE-v0", width=100, height=80, render_mode="rgb_array")
    assert env.reset()[0][0] == 40
    assert env.render().shape == (80, 100, 3)
    with pytest.raises(ValueError, match="normalize"):
        gym.make("Pixelcopter-PLE-v0", normalize=True)
