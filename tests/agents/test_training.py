"""Run directories: repeatable, resumable, and safe from crashes and mistakes."""

import errno
import json
import random
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same, run_python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_runs import TINY, assert_same_run, read_directory

from flappy_agents import load, train
from flappy_agents.analysis import Run
from flappy_agents.errors import DivergedError, Interrupted, RunError
from flappy_agents.storage import checkpoint
from flappy_agents.storage.directory import RunDirectory

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def shorten(config, fraction):
    unit = "steps" if config.steps else "games"
    return config.replace(**{unit: int(getattr(config, unit) * fraction)})


def train_and_get_first_step(config, directory):
    """A restart from step 0 writes the same files as a resume, so tests must also check where training began."""
    reports = []
    train(config, directory, resume=True, on_progress=reports.append)
    return reports[0].steps


def read_saved_steps(directory):
    return checkpoint.Checkpoint.read(directory / "checkpoints/latest.safetensors").metadata["num_timesteps"]


@pytest.mark.parametrize("name", ["dqn", "reinforce"])
def test_a_run_holds_what_the_analyses_need(runs, name):
    run = Run(runs / name)
    assert json.loads((run.path / "config.json").read_text())["format_version"] == 3
    assert "torch" in json.loads((run.path / "versions.json").read_text())
    assert (run.path / "games.csv").read_text().startswith("game,steps,score,return")
    assert run.games["game"].tolist() == list(range(1, len(run.games) + 1))
    assert run.games["steps"].tolist() == [len(actions) for actions in run.actions()]
    assert {path.stem for path in (run.path / "checkpoints").iterdir()} == {"initial", "best", "worst", "latest"}
    assert run.directory.get_checkpoint_path("latest").stat().st_mode == (run.path / "games.csv").stat().st_mode
    assert list((run.path / "tensorboard").iterdir())
    assert run.evaluation["games"] == 4


@pytest.mark.parametrize(("name", "other"), [("dqn", "reinforce"), ("reinforce", "dqn")])
def test_a_run_can_start_from_another_agents_weights(runs, tmp_path, name, other):
    with pytest.raises(RunError, match=r"parameter '.*' is .*absent"):
        train(TINY[name].replace(start_from=str(runs / other)), tmp_path)
    train(TINY[name].replace(start_from=str(runs / name), seed=1), tmp_path)
    weights = (load(*agent).policy.state_dict() for agent in ((tmp_path, "initial"), (runs / name, "latest")))
    assert_same(*({key: value.numpy() for key, value in state.items()} for state in weights))


@pytest.mark.parametrize("name", TINY)
def test_resumed_run_equals_uninterrupted_run(tmp_path, name, monkeypatch):
    monkeypatch.setattr("flappy_agents.sb3.recorder.LOG_INTERVAL_STEPS", 96)
    config = TINY[name]
    train(config, tmp_path / "uninterrupted")
    train(shorten(config, 0.05), tmp_path / "resumed")
    for fraction in (0.7, 1):
        saved_steps = read_saved_steps(tmp_path / "resumed")
        assert train_and_get_first_step(shorten(config, fraction), tmp_path / "resumed") == saved_steps > 0
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")
    assert len(Run(tmp_path / "uninterrupted").updates) > 3


@pytest.mark.parametrize("name", TINY)
def test_a_run_that_crashes_before_its_first_step_resumes_on_its_own_courses(tmp_path, name):
    with pytest.raises(ZeroDivisionError):
        train(TINY[name], tmp_path / "resumed", on_progress=lambda now: 1 / now.steps)
    train(TINY[name], tmp_path / "resumed", resume=True)
    train(TINY[name], tmp_path / "uninterrupted")
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "resumed")


def test_another_seed_gives_another_run(runs, tmp_path):
    train(TINY["reinforce"].replace(seed=1), tmp_path)
    courses = [
        set(np.loadtxt(run / "games.csv", str, delimiter=",")[1:, -1]) for run in (tmp_path, runs / "reinforce")
    ]
    assert not courses[0] & courses[1]


@posix_only
@pytest.mark.parametrize("name", ["dqn", "reinforce"])
def test_sigkill_at_random_times_loses_nothing(tmp_path, name):
    endless = TINY[name].replace(checkpoint_seconds=0.02, steps=10**9, games=None)
    context, rng = get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(["flappy_agents.training.trainer", "torch._dynamo"])
    latest = tmp_path / "killed/checkpoints/latest.safetensors"
    saved_steps = 0
    for _ in range(6):
        process = context.Process(target=train, args=(endless, tmp_path / "killed", True))
        process.start()
        while process.is_alive() and not (latest.exists() and read_saved_steps(tmp_path / "killed") > saved_steps):
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        saved_steps = read_saved_steps(tmp_path / "killed")
    config = endless.replace(steps=saved_steps + 400, checkpoint_seconds=60)
    assert train_and_get_first_step(config, tmp_path / "killed") == saved_steps
    train(config, tmp_path / "uninterrupted")
    assert_same_run(tmp_path / "killed", tmp_path / "uninterrupted")
    assert len(list(latest.parent.iterdir())) == 4


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGBREAK" if sys.platform == "win32" else "SIGUSR2"])
def test_a_signal_saves_and_stops(runs, tmp_path, name, monkeypatch):
    number = getattr(signal, name)
    monkeypatch.setattr("flappy_agents.training.callbacks.REPORT_SECONDS", 0)
    with pytest.raises(Interrupted, match="stopped and saved"):
        train(
            TINY["dqn"],
            tmp_path,
            on_progress=lambda now: now.steps == 400 and signal.raise_signal(number),
            stop_signals=[number] if name == "SIGUSR2" else [],
        )
    assert train_and_get_first_step(TINY["dqn"], tmp_path) == 408
    assert_same_run(tmp_path, runs / "dqn")


def test_a_full_disk_in_a_checkpoint_leaves_the_last_one(runs, tmp_path, monkeypatch):
    def fill_disk(_arrays, path, _metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    train(TINY["dqn"].replace(steps=400), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save_file", fill_disk)
        with pytest.raises(OSError, match="No space"):
            train(TINY["dqn"], tmp_path, resume=True)
    assert RunDirectory(tmp_path).evaluation_file.exists()
    assert not RunDirectory(tmp_path).is_finished()
    assert train_and_get_first_step(TINY["dqn"], tmp_path) == 400
    assert_same_run(tmp_path, runs / "dqn")


@posix_only
def test_writes_that_fail_give_one_line_and_a_run_that_resumes(tmp_path):
    """A limit on file size simulates a full disk. TensorBoard's file is the first to reach it."""
    config = TINY["reinforce-state"].replace(games=400, games_per_update=1, hidden=[2], checkpoint_seconds=0.05)
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
    script = """
import resource, sys
from flappy_agents.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
sys.exit(main(["train", "--config", "config.json", "--out", "full"]))
"""
    train(config, tmp_path / "uninterrupted")
    done = run_python("-B", "-c", script, cwd=tmp_path, check=False, timeout=120)
    assert done.returncode == 1
    assert [line for line in done.stderr.splitlines() if "score" not in line] == [
        "flappy-gym: [Errno 27] File too large"
    ]
    assert train_and_get_first_step(config, tmp_path / "full") > 0
    assert_same_run(tmp_path / "full", tmp_path / "uninterrupted")


@pytest.mark.parametrize(("name", "overrides"), [("reinforce", {"optimizer": "sgd"}), ("dqn-state", {})])
def test_a_diverging_run_keeps_its_last_finite_checkpoint(tmp_path, name, overrides):
    with pytest.raises(DivergedError, match="keeps its last finite checkpoint"):
        train(TINY[name].replace(learning_rate=1e37, **overrides), tmp_path)
    assert all(weight.isfinite().all() for weight in load(tmp_path).policy.parameters())


def test_a_run_is_never_overwritten_or_changed(runs):
    before = read_directory(runs / "dqn")
    with pytest.raises(RunError, match="already holds a run"):
        train(TINY["dqn"], runs / "dqn")
    with pytest.raises(RunError, match="started with batch_size=8, and cannot resume with 9"):
        train(TINY["dqn"].replace(batch_size=9), runs / "dqn", resume=True)
    with RunDirectory(runs / "dqn").acquire_lock():
        second = run_python("-m", "flappy_agents", "train", "--resume", "--out", runs / "dqn", check=False)
    assert "another process is writing" in second.stderr
    assert read_directory(runs / "dqn") == before


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b"num_timesteps", b"num_timestepz"),
    ],
)
def test_a_corrupt_checkpoint_is_named_before_anything_is_lost(runs, tmp_path, corrupt):
    run = shutil.copytree(runs / "reinforce", tmp_path / "run")
    latest = run / "checkpoints/latest.safetensors"
    latest.write_bytes(corrupt(latest.read_bytes()))
    before = read_directory(run)
    with pytest.raises(RunError, match=r"latest\.safetensors is corrupt"):
        train(TINY["reinforce"], run, resume=True)
    assert read_directory(run) == before


@pytest.fixture
def run(runs, tmp_path):
    """A copy of a finished run."""
    return shutil.copytree(runs / "reinforce", tmp_path / "run")


@pytest.mark.parametrize(
    ("edit", "overrides", "message"),
    [
        (lambda checkpoints: shutil.rmtree(checkpoints), {}, "latest.safetensors is missing"),
        (
            lambda checkpoints: shutil.copy(checkpoints / "best.safetensors", checkpoints / "latest.safetensors"),
            {},
            "holds only weights",
        ),
        (None, {"games": 20}, "has trained for 120 games, and cannot resume with games=20"),
        (None, {"games": None, "steps": 50}, "cannot resume with steps=50"),
        (None, {"eval_games": 2_000_000_000}, "eval_games"),
    ],
)
def test_rejected_resume_changes_nothing(run, edit, overrides, message):
    if edit:
        edit(run / "checkpoints")
    before = read_directory(run)
    with pytest.raises(RunError, match=message):
        train(TINY["reinforce"].replace(**overrides), run, resume=True)
    assert read_directory(run) == before


def test_evaluation_is_kept_until_its_replacement_is_complete(run, monkeypatch):
    before, config = read_directory(run), TINY["reinforce"].replace(eval_games=7)
    with monkeypatch.context() as patch:
        patch.setattr("flappy_agents.training.trainer.evaluate", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(config, run, resume=True)
    assert read_directory(run) == before
    assert train(config, run, resume=True)["games"] == RunDirectory(run).read_config().eval_games == 7


def test_next_save_removes_temporary_files_of_a_killed_save(run):
    (partial := run / "checkpoints/.latest.safetensors.partial").mkdir()
    for directory in (partial, run / "checkpoints"):
        (directory / ".tmpAbC123").write_bytes(b"half")
    train(TINY["reinforce"].replace(games=140), run, resume=True)
    assert len(list((run / "checkpoints").iterdir())) == 4


def test_tensorboard_has_each_step_once_after_a_crash(tmp_path, monkeypatch):
    monkeypatch.setattr("flappy_agents.training.callbacks.REPORT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        train(TINY["reinforce"], tmp_path, on_progress=lambda now: 1 / (now.episodes - 80))
    train(TINY["reinforce"], tmp_path, resume=True)
    events = EventAccumulator(str(tmp_path / "tensorboard"), purge_orphaned_data=False).Reload()
    steps = [event.step for event in events.Scalars("rollout/score_mean")]
    assert steps == pd.read_csv(tmp_path / "updates.csv")["total_steps"].tolist()


@posix_only
def test_without_flock_a_dead_nodes_lock_expires_and_a_live_one_holds(tmp_path, monkeypatch):
    def reject_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", reject_flock)
    monkeypatch.setattr("flappy_agents.storage.directory.LEASE_SECONDS", 1.5)
    with RunDirectory(tmp_path).acquire_lock():
        markers = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
        with ThreadPoolExecutor() as pool, pytest.raises(RunError, match="another process"):
            pool.submit(RunDirectory(tmp_path).acquire_lock().__enter__).result()
    for path, content in markers.items():
        path.write_bytes(content.replace(socket.gethostname().encode(), b"other-node"))
    assert train(TINY["reinforce"], tmp_path)["games"] == 4


@pytest.mark.parametrize("is_flushing", [False, True])
def test_train_leaves_process_wide_settings_unchanged(tmp_path, is_flushing):
    def read_settings():
        return signal.getsignal(signal.SIGINT), torch.get_num_threads(), torch.tensor(1e-30).mul(1e-10).item() == 0

    torch.set_flush_denormal(is_flushing)
    before, during = read_settings(), set()
    train(TINY["reinforce"].replace(threads=2), tmp_path, on_progress=lambda _: during.add(read_settings()[1:]))
    after = read_settings()
    torch.set_flush_denormal(False)
    assert after == before
    assert during == {(2, True)}


def test_curriculum_narrows_the_gap_of_new_episodes(tmp_path):
    train(TINY["dqn-curriculum"].replace(steps=1600, max_episode_steps=10), tmp_path)
    replay = checkpoint.Checkpoint.read(tmp_path / "checkpoints/latest.safetensors").arrays["replay"]
    assert set((replay["observations"][..., 4] - replay["observations"][..., 3]).ravel()) == {100}
    train(TINY["dqn-curriculum"].replace(steps=320, max_episode_steps=10), tmp_path / "early")
    states = checkpoint.Checkpoint.read(tmp_path / "early/checkpoints/latest.safetensors").arrays["replay"]
    gaps = states["observations"][:, 0, 4] - states["observations"][:, 0, 3]
    assert gaps[0] == 300
    assert 200 < gaps[-1] < 250
    assert load(tmp_path).env_kwargs.get("pipe_gap", 100) == 100


def test_training_draws_only_from_a_course_set(tmp_path):
    train(TINY["reinforce"].replace(course=[3, 5, 6]), tmp_path)
    assert set(pd.read_csv(tmp_path / "games.csv")["course"]) == {3, 5, 6}
    assert RunDirectory(tmp_path).read_evaluation()["courses"] == [0, 1, 2, 4]


def test_progress_score_rises_while_no_episode_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("flappy_agents.training.callbacks.REPORT_SECONDS", 0)
    config = TINY["dqn-state"].replace(heuristic="planner", influence=1, steps=1200, n_envs=4, learning_starts=2000)
    reports = []
    train(config, tmp_path, on_progress=reports.append)
    assert reports[-1].episodes == 0
    assert reports[-1].score > reports[len(reports) // 2].score > 0
    assert pd.read_csv(tmp_path / "progress.csv")["score"].iloc[-1] == reports[-1].score


def test_score_before_the_first_crash_is_not_summed_over_envs(tmp_path):
    settings = {"game": "FlappyBird", "heuristic": "planner", "influence": 1, "max_episode_steps": 1000}
    train(TINY["ppo-advice"].replace(steps=2048, n_envs=32, **settings), tmp_path)
    scores = pd.read_csv(tmp_path / "progress.csv")["score"]
    assert 1 <= scores.max() <= 5  # each env has had 192 ticks
    assert checkpoint.Checkpoint.read(tmp_path / "checkpoints/best.safetensors").metadata["score"] == scores.max()
