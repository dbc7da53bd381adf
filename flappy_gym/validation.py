"""Validation of user input. Each error names the parameter, its value and the allowed values."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

MAX_COURSE = 2**63 - 1
MAX_COUNT = 2**31 - 1


def validate_int(name: str, value: object, low: int, high: int = MAX_COUNT) -> int:
    value = _to_scalar(value)
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        allowed = f"an integer from {low} to {high}" if low < high else low
        raise ValueError(f"{name} must be {allowed}, not {value!r}")
    return value


def validate_float(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    value = _to_scalar(value)
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or not low <= float(value) <= high:
        is_bounded = math.isfinite(low) or math.isfinite(high)
        allowed = f"a number in [{low:g}, {high:g}]" if is_bounded else "a finite number"
        raise ValueError(f"{name} must be {allowed}, not {value!r}")
    return float(value)


def validate_interval(name: str, value: ArrayLike) -> tuple[float, float]:
    if np.shape(value) == (2,):
        low, high = (validate_float(name, bound) for bound in np.asarray(value))
        if low < high:
            return low, high
    raise ValueError(f"{name} must be a pair (low, high) with low < high, not {value!r}")


def validate_choice[T](name: str, value: T, allowed: Collection[object]) -> T:
    if not isinstance(value, str | None) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def normalize_courses(course: Any) -> range | tuple[int, ...]:
    """Validate a course or a collection of them. Evenly spaced courses become a range, and a set is sorted."""
    if isinstance(course, range) and course:
        first, last = (validate_int("course", course[index], 0, MAX_COURSE) for index in (0, -1))
        return course if first != last else range(first, first + 1)
    is_collection = isinstance(course, Collection) and not isinstance(course, str | bytes | dict)
    values = course if is_collection and getattr(course, "ndim", None) != 0 else [course]
    courses = [validate_int("course", value, 0, MAX_COURSE) for value in values]
    if not courses:
        raise ValueError(f"course must contain at least one course, not {course!r}")
    if isinstance(course, set | frozenset):
        courses.sort()
    stride = courses[1] - courses[0] if len(courses) > 1 else 1
    is_range = stride and (np.diff(courses) == stride).all()
    return range(courses[0], courses[-1] + stride, stride) if is_range else tuple(courses)


def validate_seed(value: object) -> int:
    return validate_int("seed", value, 0, 2**128)


def validate_action(value: object, action_count: int = 2) -> int:
    value = _to_scalar(value)
    if not isinstance(value, int) or not 0 <= value < action_count:
        raise ValueError(f"action must be the integer {describe_actions(action_count)}, not {value!r}")
    return int(value)


def to_action_array(values: ArrayLike, count: int, action_count: int) -> np.ndarray:
    """Convert `values` to int64 of shape (count,). `validate_actions` or a kernel then checks their range."""
    array = np.asarray(values)
    if array.shape != (count,) or array.dtype.kind not in "biu":
        raise ValueError(
            f"actions must be integers of shape ({count},), each {describe_actions(action_count)}, "
            f"not the {array.dtype} values {array} of shape {array.shape}"
        )
    return np.ascontiguousarray(array, np.int64)


def validate_actions(values: ArrayLike, count: int, action_count: int = 2) -> np.ndarray:
    array = to_action_array(values, count, action_count)
    if np.count_nonzero(is_invalid := array.view(np.uint64) >= action_count):
        index = is_invalid.argmax()
        raise ValueError(f"actions must be {describe_actions(action_count)}, not {array[index]} (at index {index})")
    return array


def describe_actions(action_count: int) -> str:
    return "0 or 1" if action_count == 2 else f"0 to {action_count - 1}"


def validate_reset_mask(mask: ArrayLike, num_envs: int) -> np.ndarray:
    array = np.asarray(mask)
    if array.dtype != bool or array.shape != (num_envs,) or not array.any():
        raise ValueError(f"reset_mask must be {num_envs} bools with at least one True, not {mask!r}")
    return array


def _to_scalar(value: object) -> object:
    """Unwrap a zero-dimensional array of NumPy, torch or JAX."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
