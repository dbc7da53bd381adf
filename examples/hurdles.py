"""Hurdles, a third game in one file: a runner jumps over hurdles of random heights at random distances.

Usage: python examples/hurdles.py
       flappy-gym eval planner --plugin examples/hurdles.py --game Hurdles
"""

import gymnasium as gym
import numpy as np

import flappy_gym
from flappy_gym.games import GameOption, GameProperties, GameSpec, SpriteSheet, make_record_dtype
from flappy_gym.games.rules import append_sprite
from flappy_gym.heuristics import Adviser
from flappy_gym.kernels.random import uniform

WIDTH, HEIGHT, GROUND_ROW = 64, 48, 42
RUNNER_X, RUNNER_SIZE, JUMP_SPEED = 8, 4, 6
HURDLE_WIDTH, MIN_HURDLE_HEIGHT, MAX_HURDLE_HEIGHT = 4, 6, 14
MIN_DISTANCE, MAX_DISTANCE = 32, 56
DISTANCE_STREAM, HEIGHT_STREAM = 0, 1
RUNNER_SPRITE, HURDLE_SPRITE = 0, 1
SKY, GROUND, RUNNER, HURDLE = 0x14213D, 0x3A5A40, 0xFFFFFF, 0xFCA311


def add_hurdle(s):
    # uniform(course, stream, index) is the only source of randomness, so a course fixes the whole episode.
    index = s["score"]
    s["distance"] = MIN_DISTANCE + int(uniform(s["course"], DISTANCE_STREAM, index) * (MAX_DISTANCE - MIN_DISTANCE))
    extra_height = uniform(s["course"], HEIGHT_STREAM, index) * (MAX_HURDLE_HEIGHT - MIN_HURDLE_HEIGHT)
    s["hurdle_height"] = MIN_HURDLE_HEIGHT + int(extra_height)


def reset(s):
    s["altitude"] = s["velocity"] = 0
    add_hurdle(s)


def tick(s, action):
    if s["altitude"] == 0:
        s["velocity"] = JUMP_SPEED * action
    else:
        s["velocity"] -= 1
    s["altitude"] += s["velocity"]
    s["distance"] -= s["speed"]
    s["dead"] = -HURDLE_WIDTH < s["distance"] < RUNNER_SIZE and s["altitude"] < s["hurdle_height"]
    if s["distance"] > -RUNNER_X - HURDLE_WIDTH:
        return 0
    s["score"] += 1
    add_hurdle(s)
    return 1


def observe(s, out):
    out[0], out[1], out[2], out[3] = s["altitude"], s["velocity"], s["distance"], s["hurdle_height"]


def build_draw_list(s, theme, out):
    count = append_sprite(
        out, 0, HURDLE_SPRITE, RUNNER_X + s["distance"], GROUND_ROW - s["hurdle_height"], GROUND_ROW
    )
    return 0, append_sprite(out, count, RUNNER_SPRITE, RUNNER_X, GROUND_ROW - RUNNER_SIZE - s["altitude"], HEIGHT)


def fill_rectangle(height, width, color):
    return np.full((height, width, 4), [*color.to_bytes(3), 255], np.uint8)


def load_sprites():
    sky, ground = fill_rectangle(GROUND_ROW, WIDTH, SKY), fill_rectangle(HEIGHT - GROUND_ROW, WIDTH, GROUND)
    runner = fill_rectangle(RUNNER_SIZE, RUNNER_SIZE, RUNNER)
    hurdle = fill_rectangle(MAX_HURDLE_HEIGHT, HURDLE_WIDTH, HURDLE)
    return SpriteSheet(backgrounds=[np.vstack([sky, ground])[..., :3]], sprites=[runner, hurdle])


def configure():
    return GameProperties(
        state_low=(0, -JUMP_SPEED, -RUNNER_X - HURDLE_WIDTH, MIN_HURDLE_HEIGHT),
        state_high=(sum(range(JUMP_SPEED + 1)), JUMP_SPEED, MAX_DISTANCE, MAX_HURDLE_HEIGHT),
        screen_shape=(HEIGHT, WIDTH),
        load_sprites=load_sprites,
    )


STATE_NAMES = ("altitude", "velocity", "distance", "hurdle_height")
HURDLES = GameSpec(
    name="Hurdles",
    record=make_record_dtype([(name, np.int32) for name in (*STATE_NAMES, "speed")]),
    reset=reset,
    tick=tick,
    observe=observe,
    state_names=STATE_NAMES,
    configure=configure,
    options={"speed": GameOption(default=2, low=1, high=4, assignable=True)},
    build_draw_list=build_draw_list,
)
flappy_gym.register_game(HURDLES)

if __name__ == "__main__":
    flappy_gym.check_game(HURDLES)
    envs = gym.make_vec("HurdlesPixels-v0", 8, preprocess="dqn")
    envs.reset(seed=0)
    planner = Adviser(envs, "planner")
    for _ in range(1000):
        *_, info = envs.step(planner())
    print("hurdles cleared by the planner in 1,000 steps:", info["score"].tolist())
