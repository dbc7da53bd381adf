"""A run directory's layout and lock, and config files."""

import contextlib
import errno
import functools
import importlib.metadata
import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from flappy_agents.config.base import Config, apply_overrides
from flappy_agents.config.registry import PRESETS, get_algorithm, get_preset
from flappy_agents.errors import RunError, prefix_errors
from flappy_agents.storage import migrations
from flappy_agents.storage.atomic import read_json, retry_while_held, to_extended_path, write_json
from flappy_agents.storage.checkpoint import SUFFIX, Checkpoint

CHECKPOINTS = ("latest", "best", "worst", "initial")

EPISODES_LOG = "games.csv"
ACTIONS_LOG = "actions.txt"
UPDATES_LOG = "updates.csv"
PROGRESS_LOG = "progress.csv"
EVALUATIONS_LOG = "evaluations.csv"
EVENTS_LOG = "tensorboard/events.out.tfevents.flappy-gym"
LOGS = (EPISODES_LOG, ACTIONS_LOG, UPDATES_LOG, PROGRESS_LOG, EVALUATIONS_LOG, EVENTS_LOG)

EPISODE_COLUMNS = {"game": int, "steps": int, "score": int, "return": float, "total_steps": int, "course": int}
PROGRESS_COLUMNS = {"total_steps": int, "seconds": float, "games": int, "score": float, "return": float}

PACKAGES = ("flappy-gym", "gymnasium", "numba", "numpy", "stable-baselines3", "torch")
LEASE_SECONDS = 30.0

# A file that has these is a copy of a whole config.json, so its `preset` need not be registered.
_COMPLETE_CONFIG_KEYS = {"algorithm", "game", "observation", "preprocess", "n_envs", "learning_rate", "gamma"}


class RunDirectory:
    """The files of one run. Nothing is read or created until a method needs it."""

    def __init__(self, path: str | Path) -> None:
        self.path = to_extended_path(Path(path))
        self.config_file = self.path / "config.json"
        self.versions_file = self.path / "versions.json"
        self.evaluation_file = self.path / "evaluation.json"
        self._checkpoints = self.path / "checkpoints"
        self._lease: filelock.SoftFileLease | None = None

    def exists(self) -> bool:
        """Whether there is a run to resume. The config is the first file that a run writes."""
        return self.config_file.is_file()

    def read_config(self) -> Config:
        """Read config.json."""
        if not self.exists():
            raise RunError(f"{self.path} is not a run directory: it has no {self.config_file.name}")
        content = read_json(self.config_file)
        with prefix_errors(self.config_file):
            return migrations.parse_stored_config(content)

    def get_checkpoint_path(self, name: str) -> Path:
        """Return the path of one of `CHECKPOINTS`, or of "step-N"."""
        if name not in CHECKPOINTS and not re.fullmatch(r"step-\d+", str(name)):
            raise RunError(f"checkpoint must be one of {', '.join(CHECKPOINTS)} or step-N, not {name!r}")
        return self._checkpoints / f"{name}{SUFFIX}"

    def get_kept_steps(self) -> list[int]:
        """Return the N of each checkpoint "step-N", in increasing order."""
        names = (path.stem.removeprefix("step-") for path in self._checkpoints.glob(f"step-*{SUFFIX}"))
        return sorted(int(name) for name in names if name.isdecimal())

    def read_evaluation(self) -> dict[str, Any] | None:
        """Read the final evaluation, which has no "score" if `eval_games` is 0.

        Returns None for an unfinished run, which includes one that was lengthened since its evaluation.
        """
        if not self.evaluation_file.exists():
            return None
        return migrations.migrate_evaluation(read_json(self.evaluation_file), read_json(self.config_file))

    def has_complete_progress(self) -> bool:
        """Whether progress.csv covers the run from its first step."""
        path = self.get_checkpoint_path("initial")
        return not path.exists() or Checkpoint.read(path, only="").metadata.get("logs_progress", True)

    def is_finished(self) -> bool:
        """Whether training and the final evaluation are complete."""
        return self.read_evaluation() is not None

    def read_progress(self) -> tuple[int, int]:
        """Read the steps and episodes in the last complete row of games.csv, and not the rest of the file."""
        try:
            with (self.path / EPISODES_LOG).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 256, 0))
                row = dict(zip(EPISODE_COLUMNS, file.read().split(b"\n")[-2].split(b","), strict=False))
            return int(row["total_steps"]), int(row["game"])
        except OSError, LookupError, ValueError:
            return 0, 0

    def require_unused(self) -> None:
        """Raise `RunError` if the directory holds any file that a run writes."""
        paths = (self.config_file, self.versions_file, self.evaluation_file, *self._checkpoints.glob(f"*{SUFFIX}"))
        for path in (*paths, *(self.path / log for log in LOGS)):
            if path.exists():
                raise RunError(f"{self.path} already holds a run ({path.name})", "pass --resume, or another --out")

    def remove_run(self) -> None:
        """Delete the files that a run wrote, and no other. The config goes last, so a second attempt also works."""
        if not self.exists() or "format_version" not in read_json(self.config_file):
            return
        checkpoints = map(self.get_checkpoint_path, [*CHECKPOINTS, *(f"step-{n}" for n in self.get_kept_steps())])
        logs = [*(self.path / log for log in LOGS), *self.path.glob("tensorboard/events.out.tfevents.*")]
        for path in (self.evaluation_file, *checkpoints, *logs, self.versions_file, self.config_file):
            retry_while_held(functools.partial(path.unlink, missing_ok=True), path, math.inf)

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Become the run's only writer.

        The lock ends with its process. A filesystem without flock gets a lease instead, which another process
        can take once it has not been renewed for `LEASE_SECONDS`.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", 0, fallback_to_soft=False))
                except OSError as error:
                    if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                        raise
                    options: dict[str, Any] = {"lease_duration": LEASE_SECONDS, "timeout": 1.5 * LEASE_SECONDS}
                    self._lease = stack.enter_context(filelock.SoftFileLease(self.path / ".lease", **options))
            except filelock.Timeout:
                raise RunError(f"another process is writing {self.path}") from None
            yield

    def require_lock(self) -> None:
        """Raise `RunError` if another process took the lease, as it can while this one is suspended."""
        if self._lease and self._lease.compromise:
            raise RunError(f"another process is writing {self.path}")

    def initialize(self, config: Config) -> None:
        """Record the config and the package versions, and remove the temporary files of a killed process."""
        write_json(self.config_file, config.to_dict())
        versions = {name: importlib.metadata.version(name) for name in PACKAGES}
        write_json(self.versions_file, {"python": platform.python_version()} | versions)
        self._checkpoints.mkdir(exist_ok=True)
        for path in [*self._checkpoints.glob(".tmp??????"), *self._checkpoints.glob(f".partial-*{SUFFIX}")]:
            path.unlink()


def read_config_file(path: Path) -> Config:
    """Read a JSON config. What it leaves out comes from its `preset`, or else from its algorithm's defaults."""
    if (run := RunDirectory(path.parent)).config_file.name == path.name and run.versions_file.exists():
        return run.read_config()
    content = read_json(path)
    with prefix_errors(path):
        settings = migrations.migrate_config(content)
        preset = settings.get("preset")
        has_unregistered_preset = preset not in list(PRESETS) and settings.keys() >= _COMPLETE_CONFIG_KEYS
        base = None if preset is None or has_unregistered_preset else get_preset(str(preset))
        algorithm = settings.pop("algorithm", base and base.algorithm)
        if base and base.algorithm != algorithm:
            raise RunError(f"preset {preset!r} is for algorithm {base.algorithm!r}, not {algorithm!r}")
        return apply_overrides(base or get_algorithm(algorithm).config_class(), settings)
