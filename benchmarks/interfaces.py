"""Steps per second through each interface and batch size. Needs an idle machine."""

import functools
import statistics
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numba
from timing import (
    format_rate,
    make_single_step_fn,
    make_vector_step_fn,
    measure_throughput,
    parse_name_filter,
    print_header,
    print_row,
)

from flappy_agents import FlappyVecEnv
from flappy_gym import wrappers
from flappy_gym.heuristics import register_heuristic

ROUND_SECONDS = 0.33
MAX_SPREAD = 0.1

# Each column's name, number of envs, and function from a row's `build` to a step function.
COLUMNS = {
    "Single": (1, lambda build: make_single_step_fn(build(gym.make))),
    **{
        f"Vector {env_count:,}": (
            env_count,
            lambda build, env_count=env_count: make_vector_step_fn(
                build(functools.partial(gym.make_vec, num_envs=env_count))
            ),
        )
        for env_count in (16, 256, 4096)
    },
    "SB3 256": (
        256,
        lambda build: make_vector_step_fn(
            FlappyVecEnv(build(functools.partial(gym.make_vec, num_envs=256, autoreset_mode="SameStep")))
        ),
    ),
}

# peers.py reports these cells, so that each configuration has one rate.
PEER_CELLS = {("FlappyBird state", "Single"), ("FlappyBird state", "Vector 4,096"), ("FlappyBird RGB", "Single")}


class Row(NamedTuple):
    env_id: str
    max_env_count: int = 4096  # larger batches would spend most of the run in their warm-up
    kwargs: tuple = ()
    wrap: Callable = lambda env: env

    def build(self, make):
        return self.wrap(make(self.env_id, **dict(self.kwargs)))


@numba.njit
def advise_near_gap(state):
    """The built-in `gap` heuristic, as a plugin would write it."""
    if state[2] > 80:
        return None
    return 1 if state[0] > state[4] - 32 else 0


def wrap_like_dqn(env):
    return wrappers.Stack(wrappers.Grayscale(wrappers.Subsample(env, 4)), 4)


def make_mixing_row(game_name, heuristic, max_env_count=4096):
    wrap = functools.partial(wrappers.HeuristicMixing, heuristic=heuristic, rule="blend", actions="discrete")
    return Row(f"{game_name}State-v0", max_env_count, wrap=wrap)


DQN, DIFFERENCE = ("preprocess", "dqn"), ("preprocess", "difference")
LARGE_SCREEN = ("width", 256), ("height", 256)
ROWS = {
    "FlappyBird state": Row("FlappyBirdState-v0"),
    "FlappyBird state, sticky actions": Row("FlappyBirdState-v0", kwargs=(("repeat_action_probability", 0.25),)),
    "FlappyBird state, a range of gaps": Row("FlappyBirdState-v0", kwargs=(("pipe_gap", range(90, 151)),)),
    "FlappyBird RGB": Row("FlappyBirdPixels-v0", 16),
    'FlappyBird `"dqn"`': Row("FlappyBirdPixels-v0", 256, (DQN,)),
    'FlappyBird `"dqn"` as wrappers': Row("FlappyBirdPixels-v0", 16, wrap=wrap_like_dqn),
    'FlappyBird `"difference"`': Row("FlappyBirdPixels-v0", 256, (DIFFERENCE,)),
    "FlappyBird state, mixing `gap`": make_mixing_row("FlappyBird", "gap"),
    "FlappyBird state, mixing `gap` as a plugin": make_mixing_row("FlappyBird", "plugin-gap"),
    "FlappyBird state, mixing `projection`": make_mixing_row("FlappyBird", "projection"),
    "FlappyBird state, mixing `steer`": make_mixing_row("FlappyBird", "steer"),
    "FlappyBird state, mixing `planner`": make_mixing_row("FlappyBird", "planner", 256),
    "FlappyBird state, shaping with `steer`": Row(
        "FlappyBirdState-v0", wrap=lambda env: wrappers.HeuristicShaping(env, "steer")
    ),
    "Pixelcopter state": Row("PixelcopterState-v0"),
    "Pixelcopter state, sticky actions": Row("PixelcopterState-v0", kwargs=(("repeat_action_probability", 0.25),)),
    "Pixelcopter RGB": Row("PixelcopterPixels-v0", 256),
    'Pixelcopter `"dqn"`': Row("PixelcopterPixels-v0", 256, (DQN,)),
    'Pixelcopter `"difference"`': Row("PixelcopterPixels-v0", 256, (DIFFERENCE,)),
    "Pixelcopter state, mixing `steer`": make_mixing_row("Pixelcopter", "steer"),
    "Pixelcopter state, mixing `planner`": make_mixing_row("Pixelcopter", "planner", 256),
    "Pixelcopter 256 by 256, state": Row("PixelcopterState-v0", kwargs=LARGE_SCREEN),
    "Pixelcopter 256 by 256, RGB": Row("PixelcopterPixels-v0", 16, LARGE_SCREEN),
    'Pixelcopter 256 by 256, `"dqn"`': Row("PixelcopterPixels-v0", 256, (*LARGE_SCREEN, DQN)),
}


def format_cell(name, column, results):
    if (name, column) in PEER_CELLS:
        return "see peers"
    if (result := results.get((name, column))) is None:
        return ""
    return ("~" if result.spread > MAX_SPREAD else "") + format_rate(result.rate)


def main():
    names = list(filter(parse_name_filter(__doc__), ROWS))
    register_heuristic("plugin-gap", advise_near_gap)
    results = {}
    for column, (env_count, make_step_fn) in COLUMNS.items():
        cells = [(name, column) for name in names if env_count <= ROWS[name].max_env_count]
        if cells := [cell for cell in cells if cell not in PEER_CELLS]:
            step_fns = [make_step_fn(ROWS[name].build) for name, _ in cells]
            results.update(zip(cells, measure_throughput(step_fns, ROUND_SECONDS), strict=True))
    print_header("Steps/s", *COLUMNS)
    for name in names:
        print_row(name, *(format_cell(name, column, results) for column in COLUMNS))
    if results:
        median_spread = statistics.median(result.spread for result in results.values())
        print(f"\nThe median spread is {median_spread:.0%}. ~ marks a spread above {MAX_SPREAD:.0%}.")


if __name__ == "__main__":
    main()
