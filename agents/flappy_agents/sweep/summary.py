"""summary.csv: a row for each run in a sweep's directory."""

import csv
import io
import re
from pathlib import Path

from flappy_agents.errors import RunError
from flappy_agents.storage.atomic import atomic_write
from flappy_agents.storage.directory import RunDirectory
from flappy_agents.sweep.jobs import format_value

SUMMARY = "summary.csv"

type Row = dict[str, str | float | None]


def require_replaceable_summary(sweep_directory: Path) -> None:
    """Raise RunError if `sweep_directory` has a summary.csv that no sweep wrote."""
    path = sweep_directory / SUMMARY
    if path.exists() and not re.match(rb'(\xef\xbb\xbf)?"?run"?,', path.read_bytes()):
        raise RunError(f"{path} is not a sweep's summary: move it, or choose another --out")


def write_summary(sweep_directory: str | Path) -> list[Row]:
    """Write summary.csv for all runs in a sweep's directory, whichever command started them.

    Args:
        sweep_directory: The directory that holds `NAME,SETTING=VALUE/seed-N`.

    Returns:
        The rows: run, varied settings, seed, steps, seconds and evaluation. Unknown values are None.

    Raises:
        RunError: If the directory has a summary.csv that no sweep wrote.
    """
    root = Path(sweep_directory)
    require_replaceable_summary(root)
    runs = []
    for path in root.glob("*/seed-*"):
        try:
            runs.append((directory := RunDirectory(path), directory.read_config(), _read_results(directory)))
        except RunError:
            continue  # not a run, or a corrupt one, which its sweep reports as failed
    runs.sort(key=lambda run: (run[0].path.parent.name, run[1].seed))
    varied = dict.fromkeys(
        name
        for directory, config, _ in runs
        for name in re.findall(r",(\w+)=", directory.path.parent.name)
        if hasattr(config, name)
    )
    rows: list[Row] = []
    for directory, config, results in runs:
        settings = {name: _convert_setting(getattr(config, name, None)) for name in varied}
        # `steps` and `games` are results as well as settings.
        settings = {f"{name}_setting" if name in results else name: value for name, value in settings.items()}
        rows.append(
            {"run": directory.path.relative_to(root).as_posix(), **settings, "seed": config.seed, **results}
        )
    if rows:
        _write_csv(root / SUMMARY, rows)
    return rows


def _read_results(directory: RunDirectory) -> Row:
    stored_evaluation = directory.read_evaluation()
    evaluation = stored_evaluation or {}
    training = evaluation.get("training", {})
    steps, episode_count = directory.read_progress()
    return {
        "status": "unfinished" if stored_evaluation is None else "finished",
        "steps": training.get("steps", steps),
        "games": training.get("games", episode_count),
        "seconds": round(training["seconds"], 3) if training else None,
        **{
            name + suffix: evaluation.get(name, {}).get(key)
            for name in ("score", "return")
            for suffix, key in (("", "mean"), ("_low", "low"), ("_high", "high"))
        },
        "score_per_crash": evaluation.get("score_per_crash", {}).get("value"),
        "truncated": evaluation.get("truncated"),
    }


def _convert_setting(value: object) -> str | float | None:
    return value if value is None or isinstance(value, int | float) else format_value(value)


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
