"""Your own heuristic through a sweep and its report.

Usage: python examples/own_heuristic.py [TRAIN_FLAG ...]

This file is also the plugin, so every command takes it:

    flappy-gym eval follow-gap --plugin own_heuristic.py
"""

import sys

import numba

from flappy_agents.cli import main
from flappy_gym.heuristics import register_heuristic


@numba.njit  # optional: without it, the function runs in Python once for each env
def follow_gap(state):
    """Flap below the middle of the next gap, and give no advice far above it."""
    y, gap_top, gap_bottom = state[0], state[3], state[4]
    if y < gap_top - 50:
        return None
    return 1 if y > (gap_top + gap_bottom) / 2 + 10 else 0


register_heuristic("follow-gap", follow_gap)

if __name__ == "__main__":
    flags = sys.argv[1:] or ["--steps", "1e6"]
    variants = ["--vary", "heuristic", "None", "follow-gap", "--seeds", "0", "1"]
    sys.exit(
        main(["sweep", "flappy-ppo", "--plugin", __file__, *variants, "--out", "runs/advice", *flags])
        or main(["report", "runs/advice"])
    )
