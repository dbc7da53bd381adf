"""File access. A crash, a full disk or another process that holds a file cannot leave a write incomplete."""

import contextlib
import json
import logging
import math
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from flappy_agents.errors import RunError

RETRY_SECONDS, WARNING_SECONDS, TIMEOUT_SECONDS = 0.05, 2.0, 5.0
MAX_PLAIN_PATH_LENGTH = 140  # Windows allows 260 characters, and the files under a path need the rest


def to_extended_path(path: Path) -> Path:
    """On Windows, give a long path the prefix that lifts the limit on its length."""
    if sys.platform != "win32":
        return path
    absolute = str(PureWindowsPath(os.path.abspath(path)))  # noqa: PTH100  (`resolve` would follow links)
    if len(absolute) <= MAX_PLAIN_PATH_LENGTH or absolute.startswith("\\\\?\\"):
        return path
    return Path(rf"\\?\UNC{absolute[1:]}" if absolute.startswith("\\\\") else rf"\\?\{absolute}")


def is_held(error: OSError, path: Path) -> bool:
    """Whether `error` means that another process has `path` open, which on Windows denies a write to it."""
    is_writable = path.is_file() and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    return isinstance(error, PermissionError) and is_writable


def retry_while_held(write: Callable[[], object], path: Path, timeout: float) -> None:
    """Call `write` until no other process holds `path`. After `timeout` seconds, raise its `PermissionError`."""
    start_time, has_warned = time.monotonic(), False
    while True:
        try:
            write()
            return
        except OSError as error:
            seconds = time.monotonic() - start_time
            if not is_held(error, path) or seconds >= timeout:
                raise
        if seconds >= WARNING_SECONDS and not has_warned:
            logging.getLogger(__name__).warning("waiting for another program to close %s", path)
            has_warned = True
        time.sleep(RETRY_SECONDS)


@contextlib.contextmanager
def atomic_write(path: Path, timeout: float = TIMEOUT_SECONDS) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once it is complete and on disk.

    The temporary path has a directory of its own, so that the next write also removes any temporary file that
    a library created beside it before the process was killed. `timeout` is that of `retry_while_held`.
    """
    path = to_extended_path(path)
    directory = path.with_name(f".{path.name}.partial")
    temporary_path = directory / path.name
    shutil.rmtree(directory, ignore_errors=True)
    try:
        try:
            directory.mkdir(exist_ok=True)
            temporary_path.touch()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        mode = temporary_path.stat().st_mode
        yield temporary_path
        temporary_path.chmod(mode)  # safetensors would leave its file unreadable to the user's group
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        retry_while_held(lambda: temporary_path.replace(path), path, timeout)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def read_json(path: Path) -> Any:
    """Read a JSON file, and reject a key that is set twice."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise ValueError(f"{name!r} is set twice")
        return dict(pairs)

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=build_object)
    except ValueError as error:
        raise RunError(f"{path} is not valid JSON: {error}") from None


def write_json(path: Path, value: object) -> None:
    """Replace `path` atomically with `value` as JSON, once no other process holds it."""
    content = f"{json.dumps(value, indent=2)}\n".encode()
    with contextlib.suppress(OSError):
        if path.read_bytes() == content:
            return
    with atomic_write(path, math.inf) as temporary_path:
        temporary_path.write_bytes(content)
