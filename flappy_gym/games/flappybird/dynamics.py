"""FlappyBird by PLE's rules, oddities included."""

import numpy as np

from flappy_gym.games.flappybird.constants import (
    BIRD_HEIGHT,
    CLEARED_X,
    FIRST_PIPE_X,
    FLAP_SPEED,
    GROUND_Y,
    HEIGHT,
    MAX_FALL_SPEED,
    NEW_PIPE_X,
    PIPE_COUNT,
    PIPE_SPACING,
    PIPE_SPEED,
    PIPE_WIDTH,
    SCORING_X,
    TOP_STREAM,
    TOUCHING_X,
)
from flappy_gym.games.spec import make_record_dtype
from flappy_gym.kernels.jit import Record, inline
from flappy_gym.kernels.random import uniform

RECORD = make_record_dtype(
    [
        ("thrust", np.bool_),
        ("v", np.int8),
        # The pipes in the order that the bird meets them. Only the last can be behind it.
        ("x", np.float64, PIPE_COUNT),
        ("top", np.int16, PIPE_COUNT),
        ("y", np.int16),
        ("ticks", np.int64),
        ("pipes_made", np.int32),
        ("pipe_gap", np.int16),
    ]
)


@inline
def _make_pipe(s: Record, slot: int, x: float) -> None:
    low, high = int(s["pipe_gap"] / 4), int(GROUND_Y * 0.6 - s["pipe_gap"] / 2)
    s["top"][slot] = low + int(uniform(s["course"], TOP_STREAM, s["pipes_made"]) * (high - low + 1))
    s["x"][slot] = x
    s["pipes_made"] += 1


@inline
def reset(s: Record) -> None:
    s["y"] = HEIGHT // 2
    s["v"] = s["ticks"] = s["pipes_made"] = 0
    s["thrust"] = False
    for slot in range(PIPE_COUNT):
        _make_pipe(s, slot, FIRST_PIPE_X + slot * PIPE_SPACING)


@inline
def tick(s: Record, action: int) -> int:
    # & and | instead of `and` and `or`: across a batch these branches cannot be predicted.
    x, top, y = s["x"], s["top"], s["y"]
    outside_gap = (y <= top[0]) | (y + BIRD_HEIGHT > top[0] + s["pipe_gap"])
    s["dead"] = (y <= 0) | (y >= GROUND_Y - BIRD_HEIGHT) | ((x[0] < TOUCHING_X) & outside_gap)
    scored = int((x[0] > SCORING_X - PIPE_SPEED) & (x[0] <= SCORING_X))
    s["score"] += scored
    if x[2] < -PIPE_WIDTH:
        _make_pipe(s, 2, NEW_PIPE_X)

    thrust = int(s["thrust"])
    flap = action | int(s["ticks"] == 0)
    v = min(s["v"] + 1 - thrust, MAX_FALL_SPEED)  # gravity pauses for the tick after a flap
    v = (1 - flap) * v + flap * (1 - thrust) * FLAP_SPEED  # and a flap on that tick cancels the climb
    s["thrust"] = flap > thrust
    s["v"] = v
    s["y"] = y + v
    s["ticks"] += 1

    for slot in range(PIPE_COUNT):
        x[slot] -= PIPE_SPEED
    if x[0] <= CLEARED_X:
        x[0], x[1], x[2] = x[1], x[2], x[0]
        top[0], top[1], top[2] = top[1], top[2], top[0]
    return scored


@inline
def observe(s: Record, out: np.ndarray) -> None:
    x, near, far, gap = s["x"], np.float32(s["top"][0]), np.float32(s["top"][1]), np.float32(s["pipe_gap"])
    out[0], out[1], out[2], out[5] = s["y"], s["v"], x[0] - CLEARED_X, x[1] - CLEARED_X
    out[3], out[4], out[6], out[7] = near, near + gap, far, far + gap


@inline
def hash_state(s: Record) -> int:
    return (int(s["y"]) * 32 + int(s["v"])) * 2 + int(s["thrust"])


def validate_records(records: np.ndarray) -> np.ndarray:
    return (abs(records["x"]) <= FIRST_PIPE_X + PIPE_COUNT * PIPE_SPACING).all(1) & (records["ticks"] >= 0)
