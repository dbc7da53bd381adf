"""The fixed courses on which an agent, or any agent that it was fine-tuned from, was trained."""

import contextlib
from collections.abc import Iterable

from flappy_agents.config.courses import parse_courses
from flappy_agents.errors import RunError
from flappy_agents.inference.paths import resolve_checkpoint_path
from flappy_agents.storage.checkpoint import Checkpoint

METADATA_KEY = "training_courses"
MAX_ANCESTORS = 100


class TrainingCourses:
    """A union of course sets. `sets` holds each in the form of `Config.course`."""

    def __init__(self, sets: Iterable[int | str | None] = ()) -> None:
        self.sets = list(dict.fromkeys(each for each in sets if each is not None))
        parsed = map(parse_courses, self.sets)
        self._members = [each if isinstance(each, range) else frozenset(each) for each in parsed]

    def __contains__(self, course: int) -> bool:
        return any(int(course) in members for members in self._members)

    def select_unseen(self, first_course: int, count: int) -> list[int]:
        """Return the lowest `count` courses from `first_course` up that are not in the union."""
        unseen: list[int] = []
        course = first_course
        while len(unseen) < count:
            members = next((members for members in self._members if course in members), None)
            if members is None:
                unseen.append(course)
            course = members.stop if isinstance(members, range) else course + 1
        return unseen


def get_training_courses(checkpoint: Checkpoint) -> TrainingCourses:
    """Return the courses in a checkpoint's metadata. For format 1, read the ancestors that still exist."""
    sets: list[int | str | None] = []
    with contextlib.suppress(RunError):
        for _ in range(MAX_ANCESTORS):
            sets += checkpoint.metadata.get(METADATA_KEY, [checkpoint.config.course])
            if METADATA_KEY in checkpoint.metadata or checkpoint.config.start_from is None:
                break
            checkpoint = Checkpoint.read(resolve_checkpoint_path(checkpoint.config.start_from), only="")
    return TrainingCourses(sets)
