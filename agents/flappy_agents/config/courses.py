"""Sets of courses as text, such as "0-199" or "3,5,10-12". Both ends of a span are included."""

import itertools
import operator
import re
from collections.abc import Iterable, Sequence

from flappy_agents.errors import RunError
from flappy_gym.validation import MAX_COURSE

MAX_LISTED_COURSES = 1_000_000


def parse_courses(courses: int | str | Iterable[int]) -> Sequence[int]:
    """Return the distinct courses of an integer, a text or a collection, in increasing order.

    Consecutive courses are returned as a `range` of any length. Other sets hold at most `MAX_LISTED_COURSES`.

    >>> parse_courses("0-199"), parse_courses("10-12, 3")
    (range(0, 200), [3, 10, 11, 12])
    """
    try:
        spans = _parse_spans(courses)
        if not spans or not all(span and span[0] >= 0 and span[-1] <= MAX_COURSE for span in spans):
            raise ValueError
    except TypeError, ValueError:
        raise RunError(
            f"course must be an integer from 0 to {MAX_COURSE}, or a set of them such as '0-199' or '3,5,10-12', "
            f"not {courses!r:.200}"
        ) from None
    if len(spans) == 1 and spans[0].step == 1:
        return spans[0]
    if sum(len(span[: MAX_LISTED_COURSES + 1]) for span in spans) > MAX_LISTED_COURSES:
        raise RunError(f"course can list at most {MAX_LISTED_COURSES:,} courses, unless they are consecutive")
    listed = sorted(set(itertools.chain(*spans)))
    return range(listed[0], listed[-1] + 1) if listed[-1] - listed[0] < len(listed) else listed


def format_courses(courses: int | str | Iterable[int]) -> int | str:
    """Return the canonical form of a set of courses: an integer for one course, and text for several."""
    parsed = parse_courses(courses)
    if parsed[0] == parsed[-1]:
        return parsed[0]
    if isinstance(parsed, range):
        return f"{parsed[0]}-{parsed[-1]}"
    groups = itertools.groupby(enumerate(parsed), lambda pair: pair[1] - pair[0])
    spans = ([course for _, course in group] for _, group in groups)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def _parse_spans(courses: int | str | Iterable[int]) -> list[range]:
    if isinstance(courses, range):
        return [courses if courses.step > 0 else courses[::-1]]
    if isinstance(courses, str):
        parts = (re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in courses.split(","))
        return [range(int(part[1]), int(part[2] or part[1]) + 1) if part else range(0) for part in parts]
    listed = courses if isinstance(courses, Iterable) else [courses]
    return [range(0) if isinstance(item, bool) else range(item, operator.index(item) + 1) for item in listed]
