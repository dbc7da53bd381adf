"""FlappyBird by PLE's rules, oddities included, and its heuristics."""

import numpy as np

from flappy_gym.games.spec import NO_ADVICE, make_record_dtype
from flappy_gym.kernels.jit import Record, inline, kernel
from flappy_gym.kernels.random import uniform

WIDTH, HEIGHT = 288, 512
GROUND_Y = 0.79 * HEIGHT
GROUND_ROW = int(GROUND_Y)

BIRD_X, BIRD_WIDTH, BIRD_HEIGHT = 57, 34, 24
FLAP_SPEED, MAX_FALL_SPEED = -8, 10

PIPE_WIDTH, PIPE_SPEED, PIPE_COUNT = 52, 4, 3
PIPE_SPACING = WIDTH // 2
FIRST_PIPE_X = WIDTH + PIPE_WIDTH
NEW_PIPE_X = FIRST_PIPE_X + 0.2 * WIDTH
MAX_GAP = 323  # above this, the range of a gap's top is empty

# The x of a pipe's center when the bird has cleared it, scores it, and can first hit it.
CLEARED_X = BIRD_X - PIPE_WIDTH // 2
SCORING_X = BIRD_X + PIPE_WIDTH // 2
TOUCHING_X = SCORING_X + BIRD_WIDTH // 2

TOP_STREAM = 0
GAP_MARGIN, GAP_RANGE = 32, 80  # of the `gap` heuristic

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


@inline
def heuristic_action(s: Record) -> int:
    """Flap just before sinking to the lower pipe."""
    is_too_low = s["y"] + 2 * s["v"] + BIRD_HEIGHT + 8 > s["top"][0] + s["pipe_gap"]
    return int(is_too_low and not s["thrust"])


def advise_gap(config: object, records: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Near a pipe, flap if the bird is low in its gap (Atkinson, 2022)."""
    advice = np.empty(len(indices), np.int64)
    _compare_with_gap(records, indices, advice)
    return advice


@kernel
def _compare_with_gap(records: np.ndarray, indices: np.ndarray, advice: np.ndarray) -> None:
    for i in range(len(indices)):
        s = records[indices[i]]
        is_near = s["x"][0] - CLEARED_X <= GAP_RANGE
        advice[i] = int(s["y"] > s["top"][0] + s["pipe_gap"] - GAP_MARGIN) if is_near else NO_ADVICE


def advise_projection(config: object, records: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Flap if gliding past the next pipe would hit the ground or the lower pipe (Atkinson, 2022)."""
    advice = np.zeros(len(indices), np.int64)
    _simulate_glide(records, indices, np.empty(1, records.dtype), advice)
    return advice


@kernel
def _simulate_glide(records: np.ndarray, indices: np.ndarray, scratch: np.ndarray, advice: np.ndarray) -> None:
    for i in range(len(indices)):
        scratch[0] = records[indices[i]]
        s = scratch[0]
        for _ in range(int(np.ceil((s["x"][0] - CLEARED_X) / PIPE_SPEED))):
            is_below_gap = s["y"] + BIRD_HEIGHT > s["top"][0] + s["pipe_gap"]
            tick(s, 0)
            if s["dead"] and is_below_gap:
                advice[i] = 1
                break
