"""The drop-in class against real PLE, call by call. Running this file records PLE's results again."""

import collections
import gzip
import hashlib
import importlib.util
import json
import random
from pathlib import Path

import numpy as np
import pytest

import flappy_gym.ple
from flappy_gym.kernels.random import FIRST_TRAINING_COURSE, uniform

RECORDING_PATH = Path(__file__).parent.parent / "traces/ple-calls.json.gz"
REWARDS = {"positive": 0.3, "tick": 0.1, "loss": -0.7, "negative": -2, "win": 9}


def convert_state(state):
    return np.array([*state.values(), 0], np.float32)


# The game's name and arguments, and PLE's arguments.
SCENARIOS = {
    "bird": ("FlappyBird", {}, {}),
    "bird-rewards": ("FlappyBird", {"pipe_gap": 150}, {"reward_values": REWARDS, "display_screen": True}),
    "bird-frame-skip": ("FlappyBird", {"pipe_gap": 200}, {"frame_skip": 3, "reward_values": REWARDS}),
    "bird-num-steps": (
        "FlappyBird",
        {"pipe_gap": 180},
        {"num_steps": 4, "frame_skip": 2, "add_noop_action": False},
    ),
    "bird-after-crash": ("FlappyBird", {"pipe_gap": 10}, {"num_steps": 130}),
    "bird-narrow-gap": ("FlappyBird", {"pipe_gap": 12, "width": 288, "height": 512}, {"num_steps": 5}),
    "bird-preprocessor": ("FlappyBird", {}, {"state_preprocessor": convert_state}),
    "copter": ("Pixelcopter", {}, {}),
    "copter-rewards": ("Pixelcopter", {"width": 57, "height": 90}, {"fps": 15, "reward_values": REWARDS}),
    "copter-frame-skip": ("Pixelcopter", {"width": 200, "height": 200}, {"fps": 150, "frame_skip": 2}),
    "copter-num-steps": ("Pixelcopter", {"width": 256, "height": 256}, {"fps": 60, "num_steps": 3}),
    "copter-after-crash": ("Pixelcopter", {"width": 100, "height": 80}, {"num_steps": 35}),
    "copter-wide": ("Pixelcopter", {"width": 600, "height": 48}, {"fps": 15, "state_preprocessor": convert_state}),
}


class CourseGenerator(np.random.RandomState):
    """Makes both implementations play the same course."""

    def start(self, offset):
        self.offset, self.sample_counts = offset, collections.Counter()

    def sample(self, stream):
        self.sample_counts[stream] += 1
        return uniform(FIRST_TRAINING_COURSE + self.offset, stream, self.sample_counts[stream] - 1)

    def random_sample(self):
        return self.offset / 2**53

    def random_integers(self, low, high):
        return low + int(self.sample(0) * (high - low + 1))

    def randint(self, low, high):
        return low + int(self.sample(int(self.sample_counts[0] > self.sample_counts[1])) * (high - low))

    def uniform(self, low, high):
        return low + (high - low) * self.sample(2 if low < 0 else 3)

    def choice(self, names):
        return names[0]


def should_flap(state):
    if "next_pipe_bottom_y" in state:
        return state["player_y"] + 2 * state["player_vel"] + 34 > state["next_pipe_bottom_y"]
    return state["player_dist_to_floor"] < state["player_dist_to_ceil"] / 2 + 12 * state["player_vel"]


def describe_frame(frame, has_same_art):
    digest = hashlib.sha256(frame.tobytes()).hexdigest()[:8] if has_same_art else None
    return [list(frame.shape), str(frame.dtype), digest]


def run_scenario(name, player_class, games_module):
    """Return the results of a fixed sequence of calls, as a dict for each step. A state that raises is left out."""
    game_name, game_kwargs, player_kwargs = SCENARIOS[name]
    generator, rng = CourseGenerator(), random.Random(0)
    generator.start(0)
    game = getattr(games_module, game_name)(**game_kwargs)
    player = player_class(game, rng=generator, **player_kwargs)
    player.init()
    dimensions = player.getScreenDims(), game.getScreenDims(), player.getGameStateDims(), (game.width, game.height)
    results = [{"dimensions": dimensions, "actions": (player.getActionSet(), list(game.getActions()), player.NOOP)}]
    for episode in range(5):
        generator.start(episode)
        player.reset_game()
        if hasattr(game, "backdrop"):
            game.player.vel = 0  # real PLE carries it over from the previous episode
        if episode == 3:
            game.adjustRewards({"positive": 2.5})
            player.frame_count = 1000
        results.append({"state": list(game.getGameState().items()), "score": player.score()})
        for step in range(150):
            flap = rng.random() < 0.02 * episode**2 or (not player.game_over() and should_flap(game.getGameState()))
            was_over = player.game_over()
            result = {"reward": player.act(119 if flap else rng.choice([None, 0, 1, 118]))}
            result["status"] = (
                player.game_over(),
                player.score(),
                game.getScore(),
                player.lives(),
                player.getFrameNumber(),
            )
            try:
                state = player.getGameState()
                result["state"] = list(state.items()) if isinstance(state, dict) else state.tolist()
            except IndexError:
                assert player_class is not flappy_gym.ple.PLE
            if step % 20 == 0 or player.game_over():
                frames = player.getScreenRGB(), player.getScreenGrayscale()
                result["frames"] = [describe_frame(frame, game_name == "Pixelcopter") for frame in frames]
            results.append(result)
            if was_over:
                break
    return json.loads(json.dumps(results))


def run_real_ple(name):
    import ple.games
    import pygame

    try:
        return run_scenario(name, ple.PLE, ple.games)
    finally:
        pygame.quit()


def load_recording(name):
    return json.loads(gzip.decompress(RECORDING_PATH.read_bytes()))[name]


needs_ple = pytest.mark.skipif(not importlib.util.find_spec("ple"), reason="PLE is not installed")


@pytest.mark.parametrize("get_expected", [load_recording, pytest.param(run_real_ple, marks=needs_ple)])
@pytest.mark.parametrize("name", SCENARIOS)
def test_calls_return_what_ple_returns(name, get_expected):
    expected_results = get_expected(name)
    for actual, expected in zip(
        run_scenario(name, flappy_gym.ple.PLE, flappy_gym.ple), expected_results, strict=True
    ):
        assert {key: actual[key] for key in expected} == expected


@needs_ple
def test_signatures_cover_those_of_ple():
    import inspect

    import ple

    for name, method in inspect.getmembers(ple.PLE, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            actual = inspect.signature(getattr(flappy_gym.ple.PLE, name))
            assert list(actual.parameters) == list(inspect.signature(method).parameters)


if __name__ == "__main__":
    recording = {name: run_real_ple(name) for name in SCENARIOS}
    RECORDING_PATH.write_bytes(gzip.compress(json.dumps(recording, separators=(",", ":")).encode(), mtime=0))
