"""The time that a callback which does nothing, and ten evaluations during training, add to flappy-ppo."""

import argparse
import tempfile
import time

from stable_baselines3.common.callbacks import EventCallback
from timing import print_header, print_row

from flappy_agents import PRESETS, train

EVALUATION_COUNT = 10


def measure_training(config, callback=None):
    with tempfile.TemporaryDirectory() as run_directory:
        start = time.perf_counter()
        train(config, run_directory, callback=callback)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=PRESETS["flappy-ppo"].steps, help="the length of each run")
    parser.add_argument("--rounds", type=int, default=2, help="each row is the fastest of this many runs")
    arguments = parser.parse_args()
    config = PRESETS["flappy-ppo"].replace(steps=arguments.steps, eval_games=0)
    variants = {
        "Neither": (config,),
        "A callback that does nothing": (config, EventCallback()),
        f"{EVALUATION_COUNT} evaluations": (config.replace(eval_every=config.steps // EVALUATION_COUNT),),
    }
    measure_training(config.replace(steps=1, eval_every=1))  # compiles the kernels
    rounds = [[measure_training(*variant) for variant in variants.values()] for _ in range(arguments.rounds)]
    seconds = [min(times) for times in zip(*rounds, strict=True)]
    print_header("`flappy-ppo` with", "Seconds", "Added time")
    for label, variant_seconds in zip(variants, seconds, strict=True):
        print_row(label, f"{variant_seconds:.1f}", f"{variant_seconds / seconds[0] - 1:.0%}")


if __name__ == "__main__":
    main()
