"""Writes that a crash or a full disk cannot leave incomplete."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once it is complete and on disk.

    The temporary path has a directory of its own, so that the next write also removes any temporary file that
    a library created beside it before the process was killed.
    """
    directory = path.with_name(f".{path.name}.partial")
    temporary_path = directory / path.name
    shutil.rmtree(directory, ignore_errors=True)
    try:
        try:
            directory.mkdir()
            temporary_path.touch()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        mode = temporary_path.stat().st_mode
        yield temporary_path
        temporary_path.chmod(mode)  # safetensors would leave its file unreadable to the user's group
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def write_json(path: Path, value: object) -> None:
    """Replace `path` atomically with `value` as JSON."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
