"""The heuristics of any game: `steer`, and `planner`, a look-ahead search on the real rules."""

import numpy as np

from flappy_gym.config import EnvConfig
from flappy_gym.games.rules import (
    get_action_count,
    get_kernel,
    has_won,
    hash_state,
    heuristic_action,
    observe,
    step_with_frame_skip,
)
from flappy_gym.games.spec import TICKS_PER_SECOND
from flappy_gym.heuristics.actions import INVALID_ADVICE, validate_advice
from flappy_gym.kernels.jit import Record, inline
from flappy_gym.kernels.random import splitmix64_mix

HORIZON_TICKS = 72  # at 30 ticks a second: two pipes, or the width of Pixelcopter's screen

# The steps that a search may simulate, and the slots of its table. A narrow passage needs the larger budgets.
SEARCH_BUDGETS = ((1_000, 1 << 9), (50_000, 1 << 15), (5_000_000, 1 << 21))

_EMPTY = -1


def advise_steer(config: EnvConfig, records: np.ndarray, indices: np.ndarray) -> np.ndarray:
    advice = np.empty(len(indices), np.int64)
    if not get_kernel(_compute_steer_advice, config.game)(records, indices, advice):
        raise ValueError(f"{config.game.name}: heuristic_action must return an action's index or None")
    return advice


def _compute_steer_advice(records: np.ndarray, indices: np.ndarray, advice: np.ndarray) -> bool:
    is_valid = True
    for i in range(len(indices)):
        advice[i] = value = validate_advice(heuristic_action(records[indices[i]]), get_action_count())
        is_valid &= value != INVALID_ADVICE
    return is_valid


def plan_actions(config: EnvConfig, records: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return each env's first action of a sequence that wins or survives the horizon, or else lasts longest."""
    game, frame_skip = config.game, config.engine.frame_skip
    depth = -(-HORIZON_TICKS * config.ticks_per_second // (TICKS_PER_SECOND * frame_skip))
    advice, is_undecided = np.empty(len(indices), np.int64), np.ones(len(indices), bool)
    path, branch_counts = np.empty(depth + 1, records.dtype), np.empty(depth + 1, np.int64)
    state = None if game.hash_state else np.empty(len(game.state_names), np.float32)
    search = get_kernel(_search_actions, game)
    for budget, slot_count in SEARCH_BUDGETS:
        buffers = path, branch_counts, np.empty(slot_count, np.int64), is_undecided, advice
        if not search(records, indices, frame_skip, budget, state, buffers):
            break
    return advice


@inline
def _select_action(s: Record, branch: int) -> int:
    """Return the action of a node's branch. Branch 0 has that of `heuristic_action`."""
    action = max(validate_advice(heuristic_action(s), get_action_count()), 0) + branch
    return action if action < get_action_count() else action - get_action_count()


@inline
def _compute_key(s: Record, state: np.ndarray | None, horizon: int, depth: int) -> int | np.int64:
    """Identify a node of the search by the game's hash, or by its state vector if `state` is a buffer for one."""
    if state is None:
        return hash_state(s) * horizon + depth
    observe(s, state)
    bits = np.uint64(depth)
    for i in range(len(state)):
        bits = splitmix64_mix(bits) + np.uint64(np.int64(state[i] * 65536))
    return np.int64(splitmix64_mix(bits) >> np.uint64(1))


def _search_actions(
    records: np.ndarray, indices: np.ndarray, frame_skip: int, budget: int, state: np.ndarray | None, buffers: tuple
) -> int:
    """Search depth first, `heuristic_action` before the other actions, and record the nodes that fail.

    A negative reward fails a node, unless the search then fails: it is repeated with negative rewards allowed.
    Returns the number of envs that the budget left undecided.
    """
    path, branch_counts, transposition_table, is_undecided, advice = buffers
    horizon, slot_mask, undecided_count = len(path) - 1, len(transposition_table) - 1, 0
    for i in range(len(indices)):
        if not is_undecided[i]:
            continue
        path[0] = records[indices[i]]
        first_action = advice[i] = _select_action(path[0], 0)
        depth = max_depth = branch_counts[0] = 0
        has_backtracked = has_avoided_negative = allows_negative = False
        for _ in range(budget):
            if depth < 0 and has_avoided_negative and not allows_negative:
                depth = max_depth = branch_counts[0] = 0
                has_backtracked, allows_negative = False, True
            if depth == horizon or depth < 0:
                break
            if branch_counts[depth] == get_action_count():
                if not has_backtracked:  # most searches never backtrack, and skip clearing the table
                    has_backtracked = True
                    for slot in range(len(transposition_table)):
                        transposition_table[slot] = _EMPTY
                key = _compute_key(path[depth], state, horizon, depth)
                transposition_table[key * 0x9E3779B1 >> 16 & slot_mask] = key
                depth -= 1
                continue
            action = _select_action(path[depth], branch_counts[depth])
            first_action = action if depth == 0 else first_action
            branch_counts[depth] += 1
            path[depth + 1] = path[depth]
            s = path[depth + 1]
            _, negative_count, _ = step_with_frame_skip(s, action, frame_skip)
            if has_won(s):
                depth, advice[i] = horizon, first_action
                break
            if negative_count and not allows_negative:
                has_avoided_negative = True
                continue
            key = _compute_key(s, state, horizon, depth + 1)
            if s["dead"] or (has_backtracked and transposition_table[key * 0x9E3779B1 >> 16 & slot_mask] == key):
                continue
            depth += 1
            branch_counts[depth] = 0
            if depth > max_depth:
                max_depth, advice[i] = depth, first_action
        is_undecided[i] = 0 <= depth < horizon or (depth < 0 and has_avoided_negative and not allows_negative)
        undecided_count += is_undecided[i]
    return undecided_count
