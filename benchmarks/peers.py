"""Steps per second against other implementations, in alternating rounds of one process. Needs an idle machine."""

import collections
import contextlib
import importlib.util
import io
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from timing import (
    format_rate,
    make_copy_step_fn,
    make_single_step_fn,
    make_vector_step_fn,
    measure_throughput,
    parse_name_filter,
    print_header,
    print_row,
    sample_actions,
)

import flappy_gym.ple

ROUND_SECONDS = 0.5
ATARI_PIPELINE = "Grayscale(), Resize(84, 84), Stack(4)"


class Configuration(NamedTuple):
    make_step_fn: Callable
    required_module: str = "flappy_gym"


def make_ple_step_fn(player, observe):
    """Drive PLE or the drop-in class as a script does, calling `observe()` after each action."""
    keys = [player.getActionSet()[1 - action] for action in sample_actions(5000)]
    chunks = itertools.cycle(itertools.batched(keys, 25, strict=True))

    def step_fn():
        for key in (chunk := next(chunks)):
            player.act(key)
            observe()
            if player.game_over():
                player.reset_game()
        return len(chunk)

    return step_fn


def make_dqn_observer(player, stride):
    """The faster way to the "dqn" input in NumPy: subsample first, then compute PLE's luminance."""
    stack = collections.deque(maxlen=4)

    def observe():
        red, green, blue = player.getScreenRGB()[::stride, ::stride].T
        stack.append(np.round(0.21 * red + 0.72 * green + 0.07 * blue).astype(np.uint8))
        return np.stack(stack)

    return observe


def configure_real_ple(game_name, make_observer):
    def make_step_fn():
        os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
        with contextlib.redirect_stdout(io.StringIO()):
            import ple.games
        player = ple.PLE(getattr(ple.games, game_name)())
        return make_ple_step_fn(player, make_observer(player))

    return Configuration(make_step_fn, "ple")


def configure_drop_in(game_name, make_observer):
    def make_step_fn():
        player = flappy_gym.ple.PLE(getattr(flappy_gym.ple, game_name)())
        return make_ple_step_fn(player, make_observer(player))

    return Configuration(make_step_fn)


def configure_single(env_id, required_module="flappy_gym", **kwargs):
    return Configuration(lambda: make_single_step_fn(gym.make(env_id, **kwargs)), required_module)


def configure_vector(env_id, env_count, **kwargs):
    return Configuration(lambda: make_vector_step_fn(gym.make_vec(env_id, env_count, **kwargs)))


def make_training_step_fn():
    """Each call is a complete run, with its setup, logs and checkpoints."""
    from flappy_agents import PRESETS, train

    def step_fn():
        reports = []
        with tempfile.TemporaryDirectory() as output_directory:
            config = PRESETS["thesis-A6"].replace(games=5000, eval_games=0)
            train(config, output_directory, on_progress=reports.append)
        return reports[-1].steps

    return step_fn


def get_state_observer(player):
    return player.getGameState


def get_screen_observer(player):
    return player.getScreenRGB


# Real PLE has one display per process, which takes the size of the newest game. So each group has one game.
# A group maps each of our configurations to its peers, and a peer that appears twice is measured once.
PLE_STATE = {"PLE": configure_real_ple("FlappyBird", get_state_observer)}
PLE_SCREEN = {"PLE": configure_real_ple("FlappyBird", get_screen_observer)}
FLAPPYBIRD_DQN = configure_vector("FlappyBirdPixels-v0", 64, preprocess="dqn")
COMPARISONS = [
    {
        "`gym.make`, FlappyBird state": (
            configure_single("FlappyBirdState-v0"),
            {
                **PLE_STATE,
                "flappy-bird-gymnasium, no lidar": configure_single(
                    "flappy_bird_gymnasium:FlappyBird-v0", "flappy_bird_gymnasium", use_lidar=False
                ),
            },
        ),
        "Drop-in class, FlappyBird `getGameState`": (
            configure_drop_in("FlappyBird", get_state_observer),
            PLE_STATE,
        ),
    },
    {
        "Drop-in class, Pixelcopter `getGameState`": (
            configure_drop_in("Pixelcopter", get_state_observer),
            {"PLE": configure_real_ple("Pixelcopter", get_state_observer)},
        ),
    },
    {
        "`gym.make`, FlappyBird RGB": (
            configure_single("FlappyBirdPixels-v0"),
            {**PLE_SCREEN, "copying a frame": Configuration(partial(make_copy_step_fn, (512, 288, 3), 1))},
        ),
        "Drop-in class, FlappyBird `getScreenRGB`": (
            configure_drop_in("FlappyBird", get_screen_observer),
            PLE_SCREEN,
        ),
        "Training `thesis-A6`, 5,000 episodes": (
            Configuration(make_training_step_fn, "torch"),
            {"PLE, without training": PLE_SCREEN["PLE"]},
        ),
    },
    {
        "`make_vec`, FlappyBird state, 4,096 envs": (
            configure_vector("FlappyBirdState-v0", 4096),
            {"Gymnasium's vector CartPole": configure_vector("CartPole-v1", 4096)},
        ),
    },
    {
        '`make_vec`, FlappyBird `"dqn"`, 64 envs': (
            FLAPPYBIRD_DQN,
            {
                "PLE": configure_real_ple("FlappyBird", partial(make_dqn_observer, stride=4)),
                "copying the batch": Configuration(partial(make_copy_step_fn, (64, 4, 128, 72), 64)),
            },
        ),
        f"`make_vec`, FlappyBird `{ATARI_PIPELINE}`, 64 envs": (
            configure_vector("FlappyBirdPixels-v0", 64, preprocess=ATARI_PIPELINE),
            {'our `"dqn"`': FLAPPYBIRD_DQN},
        ),
    },
    {
        '`make_vec`, Pixelcopter `"dqn"`, 64 envs': (
            configure_vector("PixelcopterPixels-v0", 64, preprocess="dqn"),
            {"PLE": configure_real_ple("Pixelcopter", partial(make_dqn_observer, stride=1))},
        ),
    },
]


def compare_group(rows):
    """Measure and print rows of (name, our configuration, peer name, peer configuration)."""
    configurations = dict.fromkeys(configuration for row in rows for configuration in row[1::2])
    installed = [each for each in configurations if importlib.util.find_spec(each.required_module)]
    step_fns = [each.make_step_fn() for each in installed]
    results = dict(zip(installed, measure_throughput(step_fns, ROUND_SECONDS), strict=True))
    for name, subject, peer_name, peer in rows:
        subject_cell, peer_cell = (
            format_rate(results[each].rate) if each in results else f"{each.required_module} is not installed"
            for each in (subject, peer)
        )
        ratio = spread = ""
        if subject in results and peer in results:
            ratio = f"{results[subject].rate / results[peer].rate:.3g}"
            spread = f"{max(results[subject].spread, results[peer].spread):.0%}"
        print_row(name, subject_cell, peer_name, peer_cell, ratio, spread)


def main():
    is_selected = parse_name_filter(__doc__)
    warnings.simplefilter("ignore")  # the peers' deprecation warnings
    print_header("Interface", "Steps/s", "Peer", "Peer's steps/s", "Ratio", "Spread")
    for group in COMPARISONS:
        rows = [(name, subject, *peer) for name, (subject, peers) in group.items() for peer in peers.items()]
        if rows := [row for row in rows if is_selected(row[0])]:
            compare_group(rows)


if __name__ == "__main__":
    main()
