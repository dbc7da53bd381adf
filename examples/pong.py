"""Pong to 21 points, as a plugin: a game with three actions, negative rewards and wins.

The player has the right paddle. The opponent's paddle shrinks with each return, so every rally ends.

    python examples/pong.py
    flappy-gym play Pong --plugin examples/pong.py
    flappy-gym train --plugin examples/pong.py --game Pong --out runs/pong
"""

import dataclasses

import gymnasium as gym
import numpy as np

import flappy_gym
from flappy_gym.games import GameProperties, GameSpec, SpriteSheet, make_record_dtype
from flappy_gym.games.rules import append_sprite
from flappy_gym.heuristics import Adviser
from flappy_gym.kernels.random import uniform

NOOP, UP, DOWN = range(3)
WINNING_SCORE = 21

# Positions are centers, in pixels, and speeds are in pixels per tick. y grows downward.
WIDTH, HEIGHT = 64, 48
BALL_SIZE, BALL_SPEED, MAX_BALL_VY = 2, 3, 2
MIN_BALL_Y, MAX_BALL_Y = BALL_SIZE / 2, HEIGHT - BALL_SIZE / 2
PADDLE_WIDTH, PADDLE_HEIGHT, SHRINK_PER_RETURN = 2, 9, 5
PLAYER_X, PLAYER_SPEED = WIDTH - 3, 2
OPPONENT_X, OPPONENT_SPEED = 3, 0.5
Y_STREAM, VELOCITY_STREAM = 0, 1

# The sprites after these are the opponent's paddle at each height from 1 up.
BALL_SPRITE, PLAYER_SPRITE, SCORE_SPRITE = range(3)
COURT_COLOR, SCORE_COLOR = 0x101820, 0x405060
BALL_COLOR, PLAYER_COLOR, OPPONENT_COLOR = 0xFFFFFF, 0x7CE87C, 0xF0A060


def serve_ball(s):
    point = s["score"] + s["opponent_score"]
    s["player_y"] = s["opponent_y"] = HEIGHT / 2
    s["opponent_height"] = PADDLE_HEIGHT
    s["ball_x"], s["ball_vx"] = WIDTH // 2, BALL_SPEED
    s["ball_y"] = HEIGHT * (0.25 + 0.5 * uniform(s["course"], Y_STREAM, point))
    s["ball_vy"] = 2 * uniform(s["course"], VELOCITY_STREAM, point) - 1


def reset(s):
    s["opponent_score"] = 0
    serve_ball(s)


def clip(value, low, high):
    return min(max(value, low), high)


def move_paddle(y, distance):
    return clip(y + distance, PADDLE_HEIGHT / 2, HEIGHT - PADDLE_HEIGHT / 2)


def return_ball(s, paddle_y, paddle_height):
    """Reflect the ball if it touches the paddle, more steeply toward the paddle's ends. Return whether it does."""
    offset = (s["ball_y"] - paddle_y) / ((paddle_height + BALL_SIZE) / 2)
    is_hit = paddle_height > 0 and abs(offset) <= 1
    if is_hit:
        s["ball_vx"], s["ball_vy"] = -s["ball_vx"], MAX_BALL_VY * offset
    return is_hit


def tick(s, action):
    s["player_y"] = move_paddle(s["player_y"], PLAYER_SPEED * (int(action == DOWN) - int(action == UP)))
    distance = clip(s["ball_y"] - s["opponent_y"], -OPPONENT_SPEED, OPPONENT_SPEED)
    s["opponent_y"] = move_paddle(s["opponent_y"], distance)
    s["ball_x"] += s["ball_vx"]
    s["ball_y"] += s["ball_vy"]
    if not MIN_BALL_Y <= s["ball_y"] <= MAX_BALL_Y:
        s["ball_y"], s["ball_vy"] = 2 * clip(s["ball_y"], MIN_BALL_Y, MAX_BALL_Y) - s["ball_y"], -s["ball_vy"]

    # The ball's columns are multiples of BALL_SPEED from the center, and so are those where it meets a paddle.
    if s["ball_x"] == PLAYER_X - BALL_SIZE:
        return_ball(s, s["player_y"], PADDLE_HEIGHT)
    elif s["ball_x"] == OPPONENT_X + BALL_SIZE and return_ball(s, s["opponent_y"], s["opponent_height"]):
        s["opponent_height"] = max(s["opponent_height"] - SHRINK_PER_RETURN, 0)
    if 0 < s["ball_x"] < WIDTH:
        return 0

    has_scored = s["ball_x"] <= 0
    s["score"] += has_scored
    s["opponent_score"] += not has_scored
    s["won"] = s["score"] == WINNING_SCORE
    s["dead"] = s["won"] or s["opponent_score"] == WINNING_SCORE
    serve_ball(s)
    return 1 if has_scored else -1  # a negative count pays rewards["negative"]


def observe(s, out):
    out[0], out[1], out[2] = s["player_y"], s["opponent_y"], s["opponent_height"]
    out[3], out[4], out[5], out[6] = s["ball_x"], s["ball_y"], s["ball_vx"], s["ball_vy"]


def follow_ball(s):
    distance = s["ball_y"] - s["player_y"]
    return NOOP if abs(distance) < PLAYER_SPEED else UP if distance < 0 else DOWN


def append_centered(out, count, sprite, x, y, height):
    return append_sprite(out, count, sprite, x - PADDLE_WIDTH // 2, round(y - height / 2), HEIGHT)


def build_draw_list(s, theme, out):
    # Each side's score is a bar that grows from its corner.
    count = append_sprite(out, 0, SCORE_SPRITE, s["opponent_score"] - WINNING_SCORE, 0, HEIGHT)
    count = append_sprite(out, count, SCORE_SPRITE, WIDTH - s["score"], 0, HEIGHT)
    count = append_centered(out, count, PLAYER_SPRITE, PLAYER_X, s["player_y"], PADDLE_HEIGHT)
    height = s["opponent_height"]
    if height > 0:
        count = append_centered(out, count, SCORE_SPRITE + height, OPPONENT_X, s["opponent_y"], height)
    return 0, append_centered(out, count, BALL_SPRITE, s["ball_x"], s["ball_y"], BALL_SIZE)


def fill_rectangle(height, width, color):
    return np.full((height, width, 4), [*color.to_bytes(3), 255], np.uint8)


def load_sprites():
    sprites = [
        fill_rectangle(BALL_SIZE, BALL_SIZE, BALL_COLOR),
        fill_rectangle(PADDLE_HEIGHT, PADDLE_WIDTH, PLAYER_COLOR),
        fill_rectangle(1, WINNING_SCORE, SCORE_COLOR),
        *(fill_rectangle(height, PADDLE_WIDTH, OPPONENT_COLOR) for height in range(1, PADDLE_HEIGHT + 1)),
    ]
    return SpriteSheet(backgrounds=[fill_rectangle(HEIGHT, WIDTH, COURT_COLOR)[..., :3]], sprites=sprites)


def configure():
    return GameProperties(
        state_low=(0, 0, 0, 0, 0, -BALL_SPEED, -MAX_BALL_VY),
        state_high=(HEIGHT, HEIGHT, PADDLE_HEIGHT, WIDTH, HEIGHT, BALL_SPEED, MAX_BALL_VY),
        screen_shape=(HEIGHT, WIDTH),
        load_sprites=load_sprites,
    )


PONG = GameSpec(
    name="Pong",
    record=make_record_dtype(
        [(name, np.float64) for name in ("player_y", "opponent_y", "ball_y", "ball_vy")]
        + [(name, np.int32) for name in ("ball_x", "ball_vx", "opponent_height", "opponent_score")]
    ),
    actions=("noop", "up", "down"),
    repeat_action=True,
    reset=reset,
    tick=tick,
    observe=observe,
    state_names=("player_y", "opponent_y", "opponent_height", "ball_x", "ball_y", "ball_vx", "ball_vy"),
    configure=configure,
    build_draw_list=build_draw_list,
    heuristic_action=follow_ball,  # the `steer` heuristic
)
# A variant with two actions, which mixing and REINFORCE need.
PONG_UP_DOWN = dataclasses.replace(
    PONG,
    name="PongUpDown",
    actions=("up", "down"),
    tick=lambda s, action: tick(s, UP + action),
    heuristic_action=lambda s: int(s["ball_y"] > s["player_y"]),
)
flappy_gym.register_game(PONG)
flappy_gym.register_game(PONG_UP_DOWN)

if __name__ == "__main__":
    flappy_gym.check_game(PONG)
    envs = gym.make_vec("PongState-v0", 8)
    envs.reset(seed=0)
    adviser, wins = Adviser(envs, "steer"), []
    while len(wins) < 100:
        _, _, terminated, _, info = envs.step(adviser())
        wins += info["won"][terminated].tolist()
    print(f"following the ball won {sum(wins)} of {len(wins)} matches")
