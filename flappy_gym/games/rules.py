"""Lets a kernel be written once, and compiled and cached for each game.

A kernel calls the placeholders of this module, and `bind_rules` replaces them with one game's rules.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from flappy_gym.games.spec import GameSpec
from flappy_gym.kernels.jit import Record, compile_checked, inline, kernel, substitute
from flappy_gym.kernels.random import SAMPLING_STREAM, uniform

MAX_SPRITES = 256


def reset(s: Record) -> None:
    raise NotImplementedError


def tick(s: Record, action: int) -> int:
    raise NotImplementedError


def observe(s: Record, out: np.ndarray) -> None:
    raise NotImplementedError


def build_draw_list(s: Record, theme: int, out: np.ndarray) -> tuple[int, int]:
    raise NotImplementedError


def heuristic_action(s: Record) -> int:
    return 0


def hash_state(s: Record) -> int:
    return 0


def get_action_count() -> int:
    raise NotImplementedError


def has_won(s: Record) -> bool:
    raise NotImplementedError


def get_skipped_tick_action(action: int) -> int:
    """Return the action for the ticks of a step after the first."""
    raise NotImplementedError


def set_options(s: Record, option_ranges: np.ndarray) -> None:
    """Draw each assignable option from its row of `option_ranges`: the first value, the count and the stride."""


def bind_rules[F: Callable[..., Any]](function: F, game: GameSpec) -> F:
    """Return a plain copy of `function` that calls the rules of `game` in place of the placeholders."""
    return substitute(function, _compile_rules(game))


@functools.cache
def get_kernel[F: Callable[..., Any]](function: F, game: GameSpec) -> F:
    """Return `function` as a kernel that calls the rules of `game`."""
    return kernel(bind_rules(function, game))


def get_entry_point(function: Callable[..., Any], game: GameSpec, arguments: tuple) -> Callable[..., Any]:
    """Return the kernel for the types of `arguments`. Calling it skips Numba's dispatch, and so its type checks."""
    compiled: Any = get_kernel(function, game)
    return compiled if numba.config.DISABLE_JIT else compiled.compile(tuple(map(numba.typeof, arguments)))


@functools.cache
def _compile_rules(game: GameSpec) -> dict[Callable[..., Any], Callable[..., Any]]:
    placeholders = (reset, tick, observe, build_draw_list, heuristic_action, hash_state)
    rules: dict[Callable[..., Any], Callable[..., Any]] = {
        placeholder: compile_checked(getattr(game, placeholder.__name__) or placeholder)
        for placeholder in placeholders
    }
    action_count, repeats_action, setter = len(game.actions), bool(game.repeat_action), inline(set_options)
    for index, name in enumerate(game.assignable_options):
        setter = _add_option(setter, name, index)
    return rules | {
        get_action_count: inline(lambda: action_count),
        has_won: inline(lambda s: s["won"] != 0) if game.can_win else inline(lambda s: False),
        get_skipped_tick_action: inline(lambda action: action if repeats_action else 0),
        set_options: setter,
    }


def _add_option(set_earlier_options: Callable[..., None], name: str, index: int) -> Callable[..., None]:
    """Extend an implementation of `set_options` by one option, since a field's name must be a constant."""

    def set_option(s: Record, option_ranges: np.ndarray) -> None:
        set_earlier_options(s, option_ranges)
        first, count, stride = option_ranges[index, 0], option_ranges[index, 1], option_ranges[index, 2]
        s[name] = first + stride * int(count * uniform(s["course"], SAMPLING_STREAM, index)) if count > 1 else first

    return inline(set_option)


@inline
def step_with_frame_skip(s: Record, action: int, frame_skip: int) -> tuple[int, int, int]:
    """Advance one step, and count its positive rewards, its negative rewards and its ticks."""
    positive_count = negative_count = tick_count = 0
    while True:
        count = tick(s, action) + 0  # a bool becomes an integer
        positive_count += max(count, 0)
        negative_count -= min(count, 0)
        tick_count += 1
        s["dead"] |= has_won(s)
        if s["dead"] or tick_count == frame_skip:
            return positive_count, negative_count, tick_count
        action = get_skipped_tick_action(action)


@inline
def append_sprite(out: np.ndarray, count: int, sprite: int, left: int, top: int, bottom: int) -> int:
    """Append a sprite to a draw list.

    Args:
        out: The draw list that `build_draw_list` received: int64 of shape (MAX_SPRITES, 4).
        count: The number of sprites in it so far.
        sprite: An index into `SpriteSheet.sprites`.
        left: The screen column of the sprite's left edge. The sprite may be partly or wholly off screen.
        top: The screen row of its top edge.
        bottom: The sprite is clipped at this screen row.

    Returns:
        The new count. The rasterizer raises if it exceeds MAX_SPRITES.
    """
    if np.uint64(count) < np.uint64(MAX_SPRITES):
        out[count, 0] = sprite
        out[count, 1] = left
        out[count, 2] = top
        out[count, 3] = bottom
    return count + 1
