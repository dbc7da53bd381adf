"""Course sets and option ranges as text, such as "0-199" or "3,5,10-12". Both ends of a span are included."""

import itertools
import re
from collections.abc import Collection, Sequence

from flappy_agents.errors import RunError
from flappy_gym.validation import normalize_courses

MAX_LISTED_COURSES = 1_000_000


def parse_courses(courses: int | str | Collection[int]) -> Sequence[int]:
    """Return the distinct courses of an integer, a text or a collection, in increasing order.

    Consecutive courses are returned as a `range` of any length. Other sets hold at most `MAX_LISTED_COURSES`.
    """
    spans = [normalize_courses(span) for span in (_parse_spans(courses) if isinstance(courses, str) else [courses])]
    if len(spans) == 1 and isinstance(span := spans[0], range) and abs(span.step) == 1:
        return span[:: span.step]
    if sum(len(span[: MAX_LISTED_COURSES + 1]) for span in spans) > MAX_LISTED_COURSES:
        raise RunError(f"course can list at most {MAX_LISTED_COURSES:,} courses, unless they are consecutive")
    listed = sorted(set(itertools.chain(*spans)))
    return range(listed[0], listed[-1] + 1) if listed[-1] - listed[0] < len(listed) else listed


def format_courses(courses: int | str | Collection[int]) -> int | str:
    """Return the canonical form of a set of courses: an integer for one course, and text for several."""
    parsed = parse_courses(courses)
    if isinstance(parsed, range):
        return parsed[0] if parsed[0] == parsed[-1] else f"{parsed[0]}-{parsed[-1]}"
    groups = itertools.groupby(enumerate(parsed), lambda pair: pair[1] - pair[0])
    spans = ([course for _, course in group] for _, group in groups)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def parse_range(value: int | str) -> int | str | range:
    """Convert a game option's text, such as "90-150", to a range that includes both ends. Keep any other value."""
    match = isinstance(value, str) and re.fullmatch(r"\s*(-?\d+)\s*-\s*(-?\d+)\s*", value)
    return range(int(match[1]), int(match[2]) + 1) if match else value


def _parse_spans(text: str) -> list[range]:
    parts = (re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in text.split(","))
    spans = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else range(0) for part in parts]
    if not all(spans):
        raise RunError(f"course must be an integer, or a set such as '0-199' or '3,5,10-12', not {text!r:.200}")
    return spans
