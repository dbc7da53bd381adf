"""Converts a heuristic's result to advice, in Python and in kernels."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import overload

from flappy_gym import validation
from flappy_gym.games.spec import NO_ADVICE

INVALID_ADVICE = -2


def validate_advice(advice: object, action_count: int) -> int:
    """Return an action's index, or NO_ADVICE for None. In a kernel, return INVALID_ADVICE in place of raising."""
    if advice is None:
        return NO_ADVICE
    try:
        return validation.validate_action(advice, action_count)
    except ValueError:
        actions = "1, 0" if action_count == 2 else validation.describe_actions(action_count)
        raise ValueError(f"a heuristic must return {actions} or None, not {advice!r}") from None


@overload(validate_advice, strict=False, jit_options={"forceinline": True})
def _select_validate_advice(advice: Any, action_count: Any) -> Callable[[Any, int], int]:
    def convert(advice: Any, action_count: int) -> int:
        if advice is None:
            return NO_ADVICE
        action = int(advice + 0)  # the addition unwraps an Optional
        return action if 0 <= action < action_count else INVALID_ADVICE

    if advice == types.none:
        return lambda advice, action_count: NO_ADVICE
    is_integer = isinstance(getattr(advice, "type", advice), types.Integer | types.Boolean)
    return convert if is_integer else lambda advice, action_count: INVALID_ADVICE
