"""Reads run directories, also those that are still being written or were killed."""

import io
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flappy_agents.errors import RunError
from flappy_agents.storage import directory as run_files
from flappy_agents.storage.atomic import to_extended_path
from flappy_agents.storage.directory import RunDirectory
from flappy_gym.games import get_game
from flappy_gym.preprocess import parse_pipeline

DERIVED_POINT_COUNT = 200

# Runs that differ only in these are seeds of one configuration.
_IGNORED_SETTINGS = {"seed", "preset", "device", "checkpoint_seconds"}


class Run:
    """A run's records. Each is read when it is first used.

    Args:
        path: The run directory.
        name: The run's name in figures and tables. By default, `path`.

    Attributes:
        config: The run's settings.

    Raises:
        RunError: If `path` contains no run.
    """

    def __init__(self, path: str | Path, name: str | None = None) -> None:
        self.directory = RunDirectory(path)
        self.path, self.name = self.directory.path, name or str(path)
        self.config = self.directory.read_config()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that affected the run's results, other than its seed."""
        settings = {k: v for k, v in self.config.get_active_settings().items() if k not in _IGNORED_SETTINGS}
        if "preprocess" in settings:
            game = get_game(self.config.game)
            options = {name: value for name, value in self.config.env_kwargs.items() if name in game.options}
            settings["preprocess"] = ", ".join(map(repr, parse_pipeline(self.config.preprocess, game, options)))
        return settings

    @cached_property
    def games(self) -> pd.DataFrame:
        """games.csv: a row for each complete training episode."""
        return self._read_table(run_files.EPISODES_LOG, run_files.EPISODE_COLUMNS)

    @cached_property
    def updates(self) -> pd.DataFrame:
        """updates.csv, whose columns depend on the algorithm."""
        return self._read_table(run_files.UPDATES_LOG)

    @cached_property
    def evaluations(self) -> pd.DataFrame:
        """evaluations.csv: a row for each evaluation during training, or no rows without `eval_every`."""
        return self._read_table(run_files.EVALUATIONS_LOG)

    @cached_property
    def progress(self) -> pd.DataFrame:
        """The learning curve: total_steps, seconds, games, and the score and return per crash.

        In a game with wins they are means per episode, and win_rate follows.

        Where progress.csv lacks the start of a run, the rows come from games.csv, with NaN seconds.
        """
        logged = self._read_table(run_files.PROGRESS_LOG, run_files.PROGRESS_COLUMNS)
        if "win_rate" in logged:  # until an episode is complete, its rows have the partial returns
            return logged[logged["games"] > 0].reset_index(drop=True)
        if len(logged) and self.directory.has_complete_progress():
            return logged
        episodes = self.games[~(self.games["total_steps"] >= logged["total_steps"].min())]
        if not len(episodes):
            return logged
        # Episodes of one update share their total_steps, so they must share a bin.
        bins = np.ceil(episodes["total_steps"] * DERIVED_POINT_COUNT / episodes["total_steps"].max())
        groups = episodes.assign(crashes=episodes["steps"] < self.config.max_episode_steps).groupby(bins)
        ends, totals = groups[["total_steps", "game"]].max(), groups[["score", "return", "crashes"]].sum()
        crashes = totals["crashes"].clip(lower=1)
        columns = ends["total_steps"], np.nan, ends["game"], totals["score"] / crashes, totals["return"] / crashes
        derived = pd.DataFrame(dict(zip(run_files.PROGRESS_COLUMNS, columns, strict=True))).reset_index(drop=True)
        return pd.concat([derived, logged], ignore_index=True) if len(logged) else derived

    @cached_property
    def evaluation(self) -> dict[str, Any] | None:
        """The final evaluation: None until the run has finished, and without "score" if it asked for none."""
        return self.directory.read_evaluation()

    @property
    def results(self) -> dict[str, Any]:
        """`evaluation` if it has scores, and otherwise an empty dict."""
        return self.evaluation if self.evaluation and "score" in self.evaluation else {}

    def has_checkpoint(self, name: str) -> bool:
        """Return whether the "latest", "best", "worst" or "initial" checkpoint exists."""
        return self.directory.get_checkpoint_path(name).exists()

    def actions(self) -> list[bytes]:
        """Return each training episode's actions as a digit for each step, or nothing for a PPO run."""
        return self._read_complete_lines(run_files.ACTIONS_LOG).splitlines()

    def _read_complete_lines(self, log: str) -> bytes:
        data = (self.path / log).read_bytes() if (self.path / log).exists() else b""
        return data[: data.rfind(b"\n") + 1]

    def _read_table(self, log: str, columns: Mapping[str, type] | None = None) -> pd.DataFrame:
        if not (data := self._read_complete_lines(log)):
            return pd.DataFrame({name: np.empty(0, dtype) for name, dtype in (columns or {}).items()})
        try:
            return pd.read_csv(io.BytesIO(data), dtype=defaultdict(lambda: float, columns or {}))
        except ValueError as error:
            raise RunError(f"{self.path / log} is corrupt: {error}") from None


def find_runs(*directories: str | Path) -> list[Run]:
    """Find every run in or under some directories.

    Args:
        *directories: Run directories, or directories that contain them.

    Returns:
        The runs, each named by its path from their common parent.

    Raises:
        RunError: If a directory contains no run.
    """
    paths: dict[Path, None] = {}
    for directory in map(Path, directories):
        searched = to_extended_path(directory)
        candidates = [file.parent for file in sorted(searched.rglob("config.json"))]
        if not (found := [path for path in candidates if RunDirectory(path).versions_file.exists()]):
            raise RunError(f"{directory} contains no run directory")
        paths |= dict.fromkeys((directory / path.relative_to(searched)).resolve() for path in found)
    root = os.path.commonpath([path.parent for path in paths])
    return [Run(path, path.relative_to(root).as_posix()) for path in paths]


def group_runs(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Group the runs that differ only in their seed.

    A seed counts once: of several runs with one configuration and seed, only the most advanced is kept.

    Args:
        runs: The result of `find_runs`.

    Returns:
        Each configuration's runs, by the name of its directory in a sweep, or else by the runs' own names.
    """
    seeds_by_config: dict[str, dict[int, Run]] = {}
    for run in runs:
        seeds = seeds_by_config.setdefault(json.dumps(run.settings, sort_keys=True, default=repr), {})
        duplicates = seeds.get(run.config.seed, run), run
        seeds[run.config.seed] = max(duplicates, key=lambda r: (bool(r.evaluation), r.directory.read_progress()))
    groups = [list(seeds.values()) for seeds in seeds_by_config.values()]
    group_counts = Counter(parent for group in groups for parent in {run.path.parent for run in group})
    named_groups = {}
    for group in groups:
        parent = group[0].path.parent
        if group_counts[parent] == 1 and all(run.path == parent / f"seed-{run.config.seed}" for run in group):
            named_groups[group[0].name.rpartition("/")[0] or parent.name] = group
        else:
            named_groups[", ".join(run.name for run in group)] = group
    return named_groups
