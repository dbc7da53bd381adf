"""One self-contained HTML page that compares runs."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from flappy_agents import analysis
from flappy_agents.errors import RunError
from flappy_agents.report import sections, tables
from flappy_agents.storage.atomic import atomic_write

PAGE = "index.html"
GENERATOR = b'<meta name="generator" content="flappy-gym">'


def write_report(directories: Sequence[str | Path], out: str | Path) -> Path:
    """Write `out/index.html`, with its figures embedded and also as files beside it.

    An earlier report in `out` stays until the new one is complete.

    Args:
        directories: Run directories, finished or not, or directories that contain them.
        out: The directory to write to.

    Returns:
        The page's path.

    Raises:
        RunError: If a directory contains no run, or `out` contains a page or images that are not from a report.
    """
    output_directory, runs = Path(out), analysis.find_runs(*directories)
    old_files = _find_old_figures(output_directory)
    groups = analysis.group_runs(runs)
    groups = dict(sorted(groups.items(), key=lambda item: tables.rank_runs(item[1]), reverse=True))
    candidates = [run for group in groups.values() for run in group if run.has_checkpoint("best")]
    best_run = max(candidates, key=lambda run: tables.rank_runs([run]), default=None)
    running_rewards = tables.compute_running_rewards(groups)
    run_curves = {run.name: curve for group in running_rewards.values() for run, curve in group.items()}

    comparisons = list(sections.draw_comparisons(groups))
    thesis_figures = sections.draw_running_rewards(running_rewards)
    best_figures = list(sections.draw_best_run(groups, best_run)) if best_run else []
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template("report.html").render(
        comparisons=comparisons,
        configurations=tables.summarize_configurations(groups),
        runs=runs,
        counted_runs={run for group in groups.values() for run in group},
        collapses=tables.summarize_collapses(running_rewards),
        running_rewards=analysis.running_reward_table(run_curves).iloc[:, 1:],
        thesis_figures=thesis_figures,
        best_run=best_run,
        best_figures=best_figures,
    )

    # The page goes first: it is complete by itself, and marks the directory as a report's.
    files = {PAGE: page.encode(errors="replace")}
    files |= {figure.file_name: figure.data for figure in (*comparisons, *thesis_figures, *best_figures)}
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        with atomic_write(output_directory / name) as temporary_path:
            temporary_path.write_bytes(data)
    for path in old_files:
        if path.name not in files:
            path.unlink()
    return output_directory / PAGE


def _find_old_figures(output_directory: Path) -> list[Path]:
    """Return the images that an earlier report embeds. Raise RunError if other work would be overwritten."""
    if output_directory.exists() and not output_directory.is_dir():
        raise RunError(f"{output_directory} is not a directory")
    page, images = output_directory / PAGE, [*output_directory.glob("*.png"), *output_directory.glob("*.gif")]
    if page.exists() and GENERATOR in (content := page.read_bytes()):
        return [path for path in images if b"base64," + base64.b64encode(path.read_bytes()) + b'"' in content]
    if existing := [*output_directory.glob(PAGE), *images]:
        raise RunError(f"{existing[0]} is not from a report: choose another output directory")
    return []
