"""Exceptions, stops and other processes cost a run no result."""

import errno
import itertools
import os
import signal
import sys
from pathlib import Path

import pytest
from tiny_runs import TINY, assert_same_run

from flappy_agents import train
from flappy_agents.errors import Interrupted
from flappy_agents.storage import atomic
from flappy_agents.storage.checkpoint import Checkpoint
from flappy_gym.heuristics import Adviser


def read_metadata(directory, name="latest"):
    return Checkpoint.read(directory / f"checkpoints/{name}.safetensors").metadata


@pytest.fixture(autouse=True)
def report_every_update(monkeypatch):
    monkeypatch.setattr("flappy_agents.training.callbacks.REPORT_SECONDS", 0)
    monkeypatch.setattr("flappy_agents.sb3.recorder.LOG_INTERVAL_STEPS", 96)


@pytest.mark.parametrize("name", ["ppo", "dqn-state", "reinforce-state"])
def test_exception_from_on_progress_saves_that_step(tmp_path, name):
    reports = []
    train(TINY[name], tmp_path / "uninterrupted", on_progress=reports.append)
    for report in (reports[1], reports[len(reports) // 2 + 1], reports[-1]):
        with pytest.raises(ZeroDivisionError):
            train(TINY[name], tmp_path / "resumed", True, lambda now, end=report.steps: 1 / (now.steps - end))
        assert read_metadata(tmp_path / "resumed")["num_timesteps"] == report.steps
    train(TINY[name], tmp_path / "resumed", resume=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.mark.parametrize(
    ("name", "settings", "saved_steps"),
    [("ppo", {}, 7 * 64), ("dqn-state", {"train_freq": 4}, 15 * 32), ("reinforce-state", {}, None)],
)
def test_exception_in_a_rollout_saves_the_last_update(tmp_path, monkeypatch, name, settings, saved_steps):
    config = TINY[name].replace(heuristic="steer", **settings)
    train(config, tmp_path / "uninterrupted")
    call_numbers, get_advice = itertools.count(), Adviser.__call__
    failing_call = 62 if saved_steps else 200
    with monkeypatch.context() as patch:
        patch.setattr("flappy_agents.training.callbacks.COPY_SECONDS", 1000, raising=False)
        patch.setattr(
            Adviser, "__call__", lambda *args: (1 / (next(call_numbers) - failing_call), get_advice(*args))[1]
        )
        with pytest.raises(ZeroDivisionError):
            train(config, tmp_path / "resumed")
    steps = read_metadata(tmp_path / "resumed")["num_timesteps"]
    assert steps == saved_steps if saved_steps else steps > 0
    train(config, tmp_path / "resumed", resume=True)
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


@pytest.fixture
def held_names(monkeypatch):
    """A set of file names to which writes fail, as they do on Windows while another process has the file open."""
    names = set()

    def deny_if_held(owner, function_name, get_written_path):
        function = getattr(owner, function_name)

        def call(*args, **kwargs):
            if (path := get_written_path(*args, **kwargs)) and Path(path).name in names and Path(path).exists():
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, function_name, call)

    deny_if_held(Path, "replace", lambda _, target: target)
    deny_if_held(Path, "open", lambda path, mode="r", *_, **__: mode == "ab" and path)
    deny_if_held(os, "truncate", lambda path, _: path)
    return names


def test_a_read_only_directory_is_an_error_and_not_a_held_file(tmp_path, monkeypatch):
    (path := tmp_path / "latest.safetensors").touch()
    error = PermissionError(errno.EACCES, "Permission denied", str(path))
    assert atomic.is_held(error, path)
    monkeypatch.setattr(os, "access", lambda name, _: name != tmp_path)  # chmod does not restrict root
    assert not atomic.is_held(error, path)


@pytest.mark.parametrize("name", ["latest.safetensors", "best.safetensors", "games.csv", "progress.csv"])
def test_run_continues_while_a_file_is_held_and_waits_at_its_end(runs, tmp_path, monkeypatch, held_names, name):
    monkeypatch.setattr("flappy_agents.training.callbacks.PERIODIC_SAVE_TIMEOUT", 0, raising=False)
    monkeypatch.setattr("time.sleep", lambda _: held_names.clear())
    held_reports = []

    def hold_file(progress):
        held_reports.append(bool(held_names))
        if progress.episodes == 20:
            held_names.add(name)

    train(TINY["reinforce"].replace(checkpoint_seconds=1e-9), tmp_path, on_progress=hold_file)
    assert held_reports[2:6] == [True] * 4
    assert_same_run(tmp_path, runs / "reinforce")


def test_rows_of_a_held_log_survive_a_stop_and_a_resume(runs, tmp_path, held_names):
    def hold_log_and_stop(progress):
        if progress.episodes in (20, 60):
            held_names.add("games.csv")
            signal.raise_signal(signal.SIGINT)

    for _ in range(2):
        with pytest.raises(Interrupted):
            train(TINY["reinforce"], tmp_path, True, hold_log_and_stop)
    with open(tmp_path / "games.csv", "a") as file:  # noqa: PTH123  (Path.open is denied)
        file.write("a row from after the checkpoint\n")
    train(TINY["reinforce"], tmp_path, True, lambda progress: progress.episodes == 100 and held_names.clear())
    assert_same_run(tmp_path, runs / "reinforce")


def test_atomic_write_gives_up_after_its_timeout(tmp_path, held_names):
    (path := tmp_path / "summary.csv").write_text("old")
    held_names.add(path.name)
    with pytest.raises(PermissionError), atomic.atomic_write(path, timeout=0.1) as temporary_path:
        temporary_path.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("root", "prefix"), [("C:\\", "\\\\?\\C:\\"), ("\\\\host\\share\\", "\\\\?\\UNC\\host\\share\\")]
)
def test_long_windows_path_gets_the_extended_prefix(monkeypatch, root, prefix):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os.path, "abspath", str)
        short, long = (atomic.to_extended_path(Path(root + "a" * length)) for length in (9, 200))
        assert atomic.to_extended_path(long) == long
    assert (str(short), str(long)) == (root + "a" * 9, prefix + "a" * 200)


def test_run_directory_can_have_a_path_past_260_characters(tmp_path):
    assert train(TINY["reinforce"].replace(games=20), tmp_path.joinpath(*["a" * 60] * 5))["games"] == 4
