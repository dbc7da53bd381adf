"""Microseconds to save and restore a single env, against copy.deepcopy. Needs an idle machine."""

import copy

import gymnasium as gym
from timing import measure_throughput, parse_name_filter, print_header, print_row

ROUND_SECONDS = 0.1
ROWS = {
    "FlappyBird state": ("FlappyBirdState-v0", None),
    'FlappyBird `"dqn"`': ("FlappyBirdPixels-v0", "dqn"),
    "Pixelcopter state": ("PixelcopterState-v0", None),
    'Pixelcopter `"dqn"`': ("PixelcopterPixels-v0", "dqn"),
}


def measure_microseconds(env_id, preprocess):
    env = gym.make(f"flappy_gym:{env_id}", preprocess=preprocess).unwrapped
    env.reset(seed=0)

    def restore_snapshots():
        for _ in range(10):
            env.restore(env.snapshot())
        return 10

    def copy_env():
        copy.deepcopy(env)
        return 1

    return [1e6 / result.rate for result in measure_throughput([restore_snapshots, copy_env], ROUND_SECONDS)]


def main():
    names = list(filter(parse_name_filter(__doc__), ROWS))
    print_header("Microseconds", "`snapshot` and `restore`", "`copy.deepcopy`", "Ratio")
    for name in names:
        snapshot_time, copy_time = measure_microseconds(*ROWS[name])
        print_row(name, f"{snapshot_time:.1f}", f"{copy_time:.0f}", f"{copy_time / snapshot_time:.0f}")


if __name__ == "__main__":
    main()
