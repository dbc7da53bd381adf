"""The report's page, tables and learning curves."""

import html
import json
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from tiny_runs import TINY, read_directory

from flappy_agents import analysis, train
from flappy_agents.analysis import figures
from flappy_agents.errors import RunError
from flappy_agents.report import sections, write_report


@pytest.fixture(autouse=True)
def short_video(monkeypatch):
    monkeypatch.setattr(sections, "VIDEO_SECONDS", 0.2)


@pytest.fixture
def no_best_run_figures(monkeypatch):
    monkeypatch.setattr(sections, "draw_best_run", lambda *_: [])


def copy_run(source, target, score=None, **settings):
    shutil.copytree(source, target)
    for name, changes in (
        ("config.json", settings),
        ("evaluation.json", {"score": {"mean": score}, "scores": [score] * 4} if score else {}),
    ):
        (target / name).write_text(json.dumps(json.loads((target / name).read_text()) | changes))
    return target


def render_page(*directories, out):
    return write_report(directories, out).read_text(encoding="utf-8")


def make_curve(final_steps, final_score):
    scores = np.linspace(0, final_score, 20)
    return pd.DataFrame(
        {
            "total_steps": np.linspace(1, final_steps, 20),
            "seconds": range(20),
            "score": scores,
            "return": scores - 5,
        }
    )


def test_report_on_a_killed_run_is_complete_and_its_name_stays_text(runs, tmp_path):
    name = "&amp; $^{$ é" if sys.platform == "win32" else "<img src=x onerror=alert(1)> $\\bad{$ é"
    run = shutil.copytree(runs / "reinforce", tmp_path / name)
    (run / "evaluation.json").unlink()
    for log in ("games.csv", "actions.txt", "updates.csv", "progress.csv"):
        with (run / log).open("a") as file:
            file.write("1")
    page = render_page(run, out=tmp_path / "report")
    assert name not in page
    assert html.escape(name) in page
    assert "unfinished<td>120" in page
    assert page.count('src="data:') == len(list((tmp_path / "report").iterdir())) - 1 == 12


def test_ppo_report_has_maps_of_the_latest_checkpoint_and_no_thesis_curve(tmp_path, monkeypatch):
    train(TINY["ppo"], tmp_path / "run")
    titles, draw_maps = [], figures.maps
    monkeypatch.setattr(
        figures, "maps", lambda image, scores: titles.append(list(scores)) or draw_maps(image, scores)
    )
    page = render_page(tmp_path / "run", out=tmp_path / "report")
    assert titles == [["initial", "worst", "best", "latest"]] * 2
    assert re.findall("<h2>(.*)</h2>", page) == ["Learning curves", "Final evaluations", "The best run: run"]


def test_report_replaces_only_a_report_and_only_when_complete(runs, tmp_path, monkeypatch, no_best_run_figures):
    out = tmp_path / "out"
    assert "game=Pixelcopter" in render_page(runs, out=out)
    (out / "mine.png").write_bytes(b"not a figure of the report")
    earlier_report = read_directory(out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(sections, "draw_best_run", lambda *_: 1 / 0)
        write_report([runs / "dqn"], out)
    assert read_directory(out) == earlier_report

    (just_started := tmp_path / "started").mkdir()
    for name in ("config.json", "versions.json"):
        shutil.copy(runs / "dqn" / name, just_started)
    assert "unfinished" in render_page(just_started, out=out)
    assert sorted(path.name for path in out.iterdir()) == ["index.html", "learning-curves.png", "mine.png"]

    (out / "index.html").write_text("my own page")
    with pytest.raises(RunError, match="not from a report"):
        write_report([runs], out)


def test_duplicate_seed_counts_once(runs, tmp_path, no_best_run_figures):
    (copy_run(runs / "dqn", tmp_path / "a") / "evaluation.json").unlink()
    copy_run(runs / "dqn", tmp_path / "b")
    assert list(analysis.group_runs(analysis.find_runs(tmp_path))) == ["b"]
    page = render_page(tmp_path, out=tmp_path / "report")
    assert re.search(r"<tr><td>b<br>.*\n<td>1<td>", page)
    assert page.count("so it is not counted") == 1


def test_table_shows_few_seeds_and_an_interval_for_many(runs, tmp_path, no_best_run_figures):
    for name, scores in (("few", [2, 10.8]), ("many", [18, 19, 20, 21, 22])):
        for seed, score in enumerate(scores):
            copy_run(runs / "dqn", tmp_path / name / f"seed-{seed}", score, seed=seed, gamma=1 / len(scores))
    page = render_page(tmp_path, out=tmp_path / "report")
    assert page.index("<td>5<td>20<br><small>18 to 22.1</small>") < page.index(
        "<td>2<td>6.4<br><small>2; 10.8</small>"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"pipe_gap": None},
        {"pipe_gap": 100},
        {"preprocess": TINY["reinforce"].preprocess.replace(", ", " ,  ")},
        {"decay_steps": 5},
    ],
)
def test_equivalent_settings_are_one_configuration(runs, tmp_path, settings):
    copy_run(runs / "reinforce", tmp_path / "a", pipe_gap=100)
    copy_run(runs / "reinforce", tmp_path / "b", seed=1, **{"pipe_gap": 100} | settings)
    assert list(analysis.group_runs(analysis.find_runs(tmp_path))) == ["a, b"]


def test_report_shows_only_settings_that_applied(runs, tmp_path, no_best_run_figures):
    copy_run(runs / "reinforce", tmp_path / "advised", influence=0.25)
    copy_run(runs / "reinforce", tmp_path / "unaided", heuristic=None, observation="state", preprocess="Stack(3)")
    copy_run(runs / "reinforce", tmp_path / "weak", influence=0.125)
    page = render_page(tmp_path, out=tmp_path / "report")
    assert re.findall(r"influence=([\d.]+)", page) == ["0.25", "0.125"]
    assert "Stack(3)" not in page


def test_new_run_with_rare_updates_has_all_its_wall_times(tmp_path):
    train(TINY["dqn"].replace(train_freq=32, eval_games=0), tmp_path)
    run = analysis.Run(tmp_path)
    assert len(run.progress)
    assert run.progress["seconds"].notna().all()


def test_curve_without_progress_log_comes_from_the_episodes(runs, tmp_path):
    (copy_run(runs / "reinforce", tmp_path / "run") / "progress.csv").unlink()
    run = analysis.Run(tmp_path / "run")
    assert run.progress["seconds"].isna().all()
    expected = run.games.groupby("total_steps", as_index=False)["return"].mean()
    assert len(expected) == 6
    pd.testing.assert_frame_equal(run.progress[["total_steps", "return"]], expected)
    assert [panel.get_xlabel() for panel in figures.learning_curves({"run": [run.progress]}).axes] == [
        "env steps"
    ] * 2


def test_configurations_share_axes_that_become_logarithmic():
    similar = figures.learning_curves({"a": [make_curve(1000, 3)], "b": [make_curve(2000, 10)]})
    assert {(panel.get_xscale(), panel.get_yscale()) for panel in similar.axes} == {("linear", "linear")}
    figure = figures.learning_curves({"a": [make_curve(1000, 3)], "_b": [make_curve(1e6, 10**n) for n in range(5)]})
    assert [panel.get_xlabel() for panel in figure.axes] == ["env steps", "wall time (s)"] * 2
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["a", "_b"]
    panel = figure.axes[0]
    assert (panel.get_xscale(), panel.get_yscale()) == ("log", "symlog")
    (band,) = panel.collections
    assert band.get_paths()[0].vertices[:, 1].min() >= 0
