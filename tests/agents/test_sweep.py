"""Sweeps in local processes, and their summary."""

import contextlib
import csv
import json
import multiprocessing
import ntpath
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from tiny_runs import TINY, TINY_FLAGS, assert_same_run

from flappy_agents import train
from flappy_agents.cli import main
from flappy_agents.errors import RunError
from flappy_agents.storage.checkpoint import Checkpoint
from flappy_agents.sweep import Job, create_jobs, run_locally, run_sweep, write_summary


class CrashingJob(Job):
    def run(self, stop_signals):
        os._exit(9)


def read_summary(directory):
    with (directory / "summary.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_sweep_equals_standalone_runs_and_skips_finished_ones(run_cli, runs, tmp_path):
    partial_run = tmp_path / "thesis-A0,decay=0.99/seed-0"
    train(TINY["reinforce"].replace(games=40), partial_run)
    command = ["sweep", *TINY_FLAGS, "--vary", "decay", 0.99, 1, "--seeds", 0, 1, "--out", tmp_path]
    output = run_cli(*command)
    assert "4 runs are finished" in output
    assert_same_run(partial_run, runs / "reinforce")

    rows = read_summary(tmp_path)
    assert [(row["decay"], row["seed"]) for row in rows] == [(d, s) for d in ("0.99", "1.0") for s in "01"]
    evaluation = json.loads((partial_run / "evaluation.json").read_text())
    assert float(rows[0]["return"]) == evaluation["return"]["mean"]
    assert int(rows[0]["steps"]) == evaluation["training"]["steps"]
    assert float(rows[0]["seconds"]) > 0
    (line,) = [line for line in output.splitlines() if line.startswith(rows[0]["run"])]
    assert f"{evaluation['return']['mean']:.2f}" in line

    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    run_cli(*command)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == modification_times


def test_sweep_of_config_files_adds_to_the_summary(run_cli, runs, tmp_path):
    shutil.copytree(runs / "dqn", tmp_path / "sweep/earlier/seed-0")
    run_cli("sweep", "--config", runs / "reinforce/config.json", "--seeds", 0, "--out", tmp_path / "sweep")
    assert_same_run(tmp_path / "sweep/reinforce/seed-0", runs / "reinforce")
    assert [row["run"] for row in read_summary(tmp_path / "sweep")] == ["earlier/seed-0", "reinforce/seed-0"]


def test_failed_run_is_reported_and_stops_no_other(tmp_path, capsys):
    rates = ["--vary", "learning-rate", "1e37", "1e-4", "--optimizer", "sgd"]
    assert main(["sweep", *TINY_FLAGS, *rates, "--seeds", "0", "--out", str(tmp_path)]) == 1
    captured = capsys.readouterr()
    assert "NaN or Inf" in captured.out.partition(f"1e%2B37{os.sep}seed-0: ")[2]
    assert "1 of 2 runs failed" in captured.err
    assert [row["status"] for row in read_summary(tmp_path)] == ["finished", "unfinished"]


def test_crashed_process_is_reported_and_stops_no_other(tmp_path):
    crashing_job, successful_job = (
        CrashingJob(TINY["reinforce"], tmp_path / "a"),
        Job(TINY["reinforce"], tmp_path / "b"),
    )
    assert run_sweep([crashing_job, successful_job]) == {crashing_job: "its process exited with status 9"}
    assert successful_job.is_finished()


def test_each_configuration_has_one_directory():
    long_pipeline = "Subsample(2), " * 30
    pipelines = ["difference", "../x", f"{long_pipeline}Stack(2)", f"{long_pipeline}Stack(3)"]
    jobs = create_jobs(
        {"a": TINY["reinforce"]}, {"hidden": [(4,), (4, 4), (4,)], "preprocess": pipelines}, [0, 1, 1], "out"
    )
    directories = {job.output_directory for job in jobs}
    assert len(directories) == len(jobs) == 16
    assert {directory.parent.parent for directory in directories} == {Path("out")}
    assert max(len(directory.parent.name) for directory in directories) <= 80


def test_directory_names_are_valid_and_distinct_on_windows():
    bases = dict.fromkeys(["con", "nul.x", "a:b", "a?b", "a/b", "..", "name.", "Same", "same"], TINY["reinforce"])
    names = [job.output_directory.relative_to("out").parts for job in create_jobs(bases, {}, [0], "out")]
    assert len({name.casefold() for name, _ in names}) == len(bases)
    assert not [name for name, _ in names if ntpath.isreserved(name) or name.endswith(".")]


def test_existing_directory_keeps_its_long_name(tmp_path):
    (directory := tmp_path / f"{'a' * 90},gamma=0.5").mkdir()
    existing, new = create_jobs({"a" * 90: TINY["reinforce"]}, {"gamma": [0.5, 0.6]}, [0], tmp_path)
    assert existing.output_directory.parent == directory
    assert len(new.output_directory.parent.name) == 80


def test_equivalent_values_make_one_job():
    assert len(create_jobs({"a": TINY["reinforce"]}, {"pipe_gap": [None, 100, 120]}, [0], "out")) == 2


def test_summary_has_the_varied_settings_that_applied(tmp_path):
    vary = {"heuristic": [None, "steer"], "influence": [0.1, 0.2]}
    for base_name in ("a", "a" * 80):
        for job in create_jobs({base_name: TINY["reinforce"]}, vary, [0], tmp_path / str(len(base_name))):
            job.output_directory.mkdir(parents=True)
            (job.output_directory / "config.json").write_text(json.dumps(job.config.to_dict()))
        rows = write_summary(tmp_path / str(len(base_name)))
        assert {(row["heuristic"], row["influence"]) for row in rows} == {
            (None, None),
            ("steer", 0.1),
            ("steer", 0.2),
        }


def test_held_summary_does_not_fail_the_sweep(run_cli, runs, tmp_path, monkeypatch):
    def deny_access(*_):
        raise PermissionError(13, "Access is denied")

    shutil.copytree(runs / "reinforce", tmp_path / "reinforce/seed-0")
    monkeypatch.setattr("flappy_agents.sweep.summary.atomic_write", deny_access)
    with pytest.warns(UserWarning, match="summary.csv was not updated"):
        output = run_cli("sweep", "--config", runs / "reinforce/config.json", "--seeds", 0, "--out", tmp_path)
    assert re.search("reinforce/seed-0 +finished", output)


def test_stopped_sweep_lets_its_workers_save(tmp_path, monkeypatch):
    monkeypatch.setattr(
        multiprocessing.Process.__base__, "terminate", multiprocessing.Process.kill
    )  # as on Windows
    job = Job(TINY["reinforce"].replace(games=10**9, checkpoint_seconds=1e6), tmp_path)
    with contextlib.closing(run_locally([job])) as batches:
        while not job.get_progress():
            assert not next(batches)
    episode_count = len((tmp_path / "games.csv").read_text().splitlines()) - 1
    assert (
        Checkpoint.read(tmp_path / "checkpoints/latest.safetensors").metadata["journal"]["games"] == episode_count
    )


def test_macos_workers_are_spawned(tmp_path, monkeypatch):
    def report_method(method):
        raise LookupError(method)

    monkeypatch.setattr(multiprocessing, "get_context", report_method)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(LookupError, match="spawn"):
        next(run_locally([Job(TINY["reinforce"], tmp_path)], workers=1))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("flappy-dqn --vary games 5000 9e3", {"games": 9000, "steps": None}),
        ("flappy-dqn --steps 50 --vary games 7", {"games": 7, "steps": 50}),
        ("thesis-A6 --vary game flappybird pixelcopter", {"game": "Pixelcopter", "pipe_gap": None}),
        ("flappy-dqn --vary double-q true --vary reward_clip None", {"double_q": True, "reward_clip": None}),
        ("thesis-A6 --vary course 3 0-9", {"course": "0-9"}),
    ],
)
def test_vary_acts_like_the_plain_flag(run_cli, tmp_path, monkeypatch, flags, expected):
    submitted_jobs = []
    monkeypatch.setattr("flappy_agents.sweep.run_sweep", lambda jobs, *_: submitted_jobs.extend(jobs) or {})
    run_cli("sweep", *flags.split(), "--out", tmp_path)
    assert {name: getattr(submitted_jobs[-1].config, name) for name in expected} == expected


def test_too_many_runs_are_rejected_before_any_is_created():
    with pytest.raises(RunError, match="at most 10,000 runs, not 1,000,000,000"):
        create_jobs({"a": TINY["dqn"]}, dict.fromkeys(["steps", "games", "n_envs"], range(1000)), [0], "")


def test_summary_text_stays_text_in_a_spreadsheet(runs, tmp_path):
    quote = "" if sys.platform == "win32" else '"'
    for name in ("=SUM(1,2)", "@a", "-1", f"x{quote},=1,course=3-5"):
        shutil.copytree(runs / "reinforce", tmp_path / name / "seed-0")
    config_file = tmp_path / name / "seed-0/config.json"
    config_file.write_text(json.dumps(json.loads(config_file.read_text()) | {"course": "3-5"}))
    write_summary(tmp_path)
    rows = read_summary(tmp_path)
    assert [row["run"] for row in rows] == ["'-1/seed-0", "'=SUM(1,2)/seed-0", "'@a/seed-0", f"{name}/seed-0"]
    assert rows[-1]["course"] == "'3-5"
    assert float(rows[0]["return"]) < 0


def test_sweep_does_not_overwrite_another_summary(run_cli_expecting_error, tmp_path):
    (tmp_path / "summary.csv").write_text("my,table\n")
    assert "not a sweep's summary" in run_cli_expecting_error("sweep", *TINY_FLAGS, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my,table\n"]
