"""summary.csv: a row for each run in a sweep's directory."""

import contextlib
import csv
import io
import re
import warnings
from pathlib import Path

from flappy_agents.config.base import Config
from flappy_agents.errors import RunError
from flappy_agents.fields import format_value
from flappy_agents.storage.atomic import atomic_write, to_extended_path
from flappy_agents.storage.directory import RunDirectory

SUMMARY = "summary.csv"

type Row = dict[str, str | float | None]


def require_replaceable_summary(sweep_directory: Path) -> None:
    """Raise RunError if `sweep_directory` has a summary.csv that no sweep wrote."""
    path = sweep_directory / SUMMARY
    with contextlib.suppress(FileNotFoundError, PermissionError):  # a file that is held cannot be replaced either
        if not re.match(rb'(\xef\xbb\xbf)?"?run"?,', path.read_bytes()):
            raise RunError(f"{path} is not a sweep's summary: move it, or choose another output directory")


def write_summary(sweep_directory: str | Path) -> list[Row]:
    """Write summary.csv for all runs in a sweep's directory, whichever command started them.

    If another program holds the file, as a spreadsheet does on Windows, it stays as it is, with a warning.

    Args:
        sweep_directory: The directory that holds `NAME,SETTING=VALUE/seed-N`.

    Returns:
        The rows: run, varied settings, seed, steps, seconds and evaluation. Unknown or inactive values are None.

    Raises:
        RunError: If the directory has a summary.csv that no sweep wrote.
    """
    root = Path(sweep_directory)
    require_replaceable_summary(root)
    runs = []
    for path in to_extended_path(root).glob("*/seed-*"):
        try:
            runs.append((directory := RunDirectory(path), directory.read_config(), _read_results(directory)))
        except RunError:
            continue  # not a run, or a corrupt one, which its sweep reports as failed
    runs.sort(key=lambda run: (run[0].path.parent.name, run[1].seed))
    varied = _find_varied_settings([(directory.path.parent.name, config) for directory, config, _ in runs])
    rows: list[Row] = []
    for directory, config, results in runs:
        settings = {name: config.get_active_settings().get(name) for name in varied}
        settings |= {k: format_value(value) for k, value in settings.items() if isinstance(value, tuple | dict)}
        # `steps` and `games` are results as well as settings.
        settings = {f"{name}_setting" if name in results else name: value for name, value in settings.items()}
        rows.append({"run": "/".join(directory.path.parts[-2:]), **settings, "seed": config.seed, **results})
    if rows:
        try:
            _write_csv(root / SUMMARY, rows)
        except PermissionError as error:
            message = f"{root / SUMMARY} was not updated ({error.strerror}): close it, and repeat the command"
            warnings.warn(message, stacklevel=2)
    return rows


def _find_varied_settings(runs: list[tuple[str, Config]]) -> list[str]:
    """Return the settings in the directories' names, and those that differ between runs with shortened names."""
    names = [
        name for directory, config in runs for name in re.findall(r",(\w+)=", directory) if hasattr(config, name)
    ]
    shortened = [config for directory, config in runs if re.search(r"~[0-9a-f]{8}$", directory)]
    names += [name for config in shortened for name in config.get_differences(shortened[0]) if name != "seed"]
    return list(dict.fromkeys(names))


def _read_results(directory: RunDirectory) -> Row:
    evaluation = directory.read_evaluation() or {}
    training = evaluation.get("training", {})
    steps, episode_count = directory.read_progress()
    return {
        "status": "finished" if directory.is_finished() else "unfinished",
        "steps": training.get("steps", steps),
        "games": training.get("games", episode_count),
        "seconds": round(training["seconds"], 3) if training else None,
        **{
            name + suffix: evaluation.get(name, {}).get(key)
            for name in ("score", "return")
            for suffix, key in (("", "mean"), ("_low", "low"), ("_high", "high"))
        },
        "score_per_crash": None if "win_rate" in evaluation else evaluation.get("score_per_crash", {}).get("value"),
        "truncated": evaluation.get("truncated"),
        "win_rate": evaluation.get("win_rate", {}).get("mean"),
    }


def _escape_cell(value: str | float | None) -> str | float | None:
    """Prefix an apostrophe where a spreadsheet would read text as a formula, a number or a date."""
    return f"'{value}" if isinstance(value, str) and value and not value[0].isalpha() else value


def _write_csv(path: Path, rows: list[Row]) -> None:
    writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writerows([list(rows[0]), *(map(_escape_cell, row.values()) for row in rows)])
    data = buffer.getvalue().encode(errors="replace")
    if not path.exists() or path.read_bytes() != data:
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(data)
