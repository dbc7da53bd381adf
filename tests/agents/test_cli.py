"""The commands, as users type them."""

import io
import json
import os
import shutil
import sys

import gymnasium
import numpy as np
import pytest
from helpers import run_python
from tiny_runs import TINY, assert_same_run

from flappy_agents import PRESETS, plugins
from flappy_agents.cli import COMMANDS, main
from flappy_agents.cli.commands.play import PlaySession
from flappy_agents.config.registry import DEFAULT_PRESET
from flappy_agents.inference.paths import PRETRAINED
from flappy_gym.heuristics import registry


@pytest.fixture
def train_calls(monkeypatch, tmp_path):
    """Replaces training, and collects each call's config and directory."""
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "flappy_agents.training.trainer.train", lambda *arguments, **_: calls.append(arguments[:2]) or {}
    )
    return calls


def test_help_imports_neither_torch_nor_numba():
    script = f"""
import sys
from flappy_agents.cli import main
for command in {list(COMMANDS)}:
    assert main([command, "--help"]) == 0
assert not {{"numba", "torch"}} & sys.modules.keys()
"""
    output = run_python("-c", script).stdout
    assert (output.count("usage:"), output.count("--plugin FILE_OR_MODULE\n")) == (len(COMMANDS), len(COMMANDS))


def test_help_lists_a_presets_settings_with_docstrings_and_values(run_cli):
    text = " ".join(run_cli("train", "thesis-A6", "--help").split())
    assert "--init xavier|he" in text
    assert "or after `games` if that comes first. (default: None)" in text
    assert "(default: 200000)" in text
    assert "--buffer-size" not in text


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains(run_cli, tmp_path, preset):
    flags = ["--n-envs", 2, *(["--games-per-update", 2] if PRESETS[preset].algorithm == "reinforce" else [])]
    output = run_cli(
        "train", preset, "--out", tmp_path, "--steps", 40, "--eval-games", 2, "--eval-ticks", 99, *flags
    )
    assert "2 episodes on unseen courses" in output


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"preset": DEFAULT_PRESET}),
        ("--game pixelcopter", {"preset": "pixelcopter-ppo"}),
        ("--steps 1e6 --seed 1_000", {"steps": 1_000_000, "seed": 1000}),
        ("--games 5 flappy-dqn", {"preset": "flappy-dqn", "games": 5, "steps": None}),
        ("thesis-A6 --start-from flappy-shallow", {"preset": "thesis-A6", "start_from": "flappy-shallow"}),
        ("thesis-A6 --game pixelcopter --width=64", {"game": "Pixelcopter", "pipe_gap": None, "width": 64}),
        ("thesis-A6 --hidden 20 5 --no-eval-sampled", {"hidden": (20, 5), "eval_sampled": False}),
        ("flappy-dqn --reward-clip -1e-1 1 --double-q", {"reward_clip": (-0.1, 1), "double_q": True}),
        ("flappy-dqn --reward-clip None --learning_rate 0.5", {"reward_clip": None, "learning_rate": 0.5}),
        ("flappy-dqn --course 3,5,10-12", {"course": "3,5,10-12"}),
        ("flappy-dqn --course 7", {"course": 7}),
    ],
)
def test_flags_set_the_config(run_cli, train_calls, flags, expected):
    run_cli("train", *flags.split())
    assert {name: getattr(train_calls[0][0], name) for name in expected} == expected


def test_train_prints_only_progress_on_stderr(tmp_path):
    flags = ["--steps", 1, "--n-envs", 10, "--eval-games", 0]
    process = run_python("-m", "flappy_agents", "train", *flags, cwd=tmp_path)
    assert process.stdout == f"saved in runs{os.sep}{DEFAULT_PRESET}\n"
    assert process.stderr.splitlines()[-1].startswith("100%")
    assert all("score per crash" in line for line in process.stderr.splitlines())


def test_concurrent_commands_choose_different_directories(run_cli, train_calls, monkeypatch):
    def start_second_command(_config, directory, *_arguments, **_options):
        train_calls.append(directory.name)
        if len(train_calls) == 1:
            run_cli("train", "thesis-A6")
        return {}

    monkeypatch.setattr("flappy_agents.training.trainer.train", start_second_command)
    run_cli("train", "thesis-A6")
    assert train_calls == ["thesis-A6", "thesis-A6-2"]


def test_error_without_a_message_is_named(run_cli_expecting_error, train_calls, monkeypatch):
    def exhaust_memory(*_arguments, **_options):
        raise MemoryError

    monkeypatch.setattr("flappy_agents.training.trainer.train", exhaust_memory)
    assert run_cli_expecting_error("train") == "flappy-gym: out of memory"


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_saved_config_repeats_its_run(run_cli, runs, tmp_path, encode):
    (tmp_path / "edited.json").write_bytes(encode((runs / "reinforce/config.json").read_text()))
    run_cli("train", "--config", tmp_path / "edited.json", "--out", tmp_path / "again")
    assert_same_run(tmp_path / "again", runs / "reinforce")


def test_resume_keeps_the_settings_and_can_lengthen_the_run(run_cli, run_cli_expecting_error, runs, tmp_path):
    run = shutil.copytree(runs / "reinforce", tmp_path / "run")
    run_cli("train", "thesis-A0", "--resume", "--out", run, "--games", 160)
    assert (run / "games.csv").read_text().splitlines()[-1].startswith("160,")
    for preset in ("thesis-A6", "flappy-dqn"):
        assert f"not a run of {preset}" in run_cli_expecting_error("train", preset, "--resume", "--out", run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rat": 1}, "no setting 'learning_rat'; did you mean 'learning_rate'?"),
        ({"gamma": "high"}, "gamma: input should be a valid number, not 'high'"),
        ({"n_envs": 2.5}, "n_envs: input should be a valid integer"),
        ({"format_version": 99}, "format version 99 is newer"),
        ({"buffer_size": 10**12}, "GB"),
        ({"preprocess": "Stak(4)"}, "preprocess must be"),
    ],
)
def test_invalid_config_gets_one_line_and_writes_nothing(run_cli_expecting_error, tmp_path, change, message):
    (tmp_path / "bad.json").write_text(json.dumps(TINY["dqn"].to_dict() | change))
    assert message in run_cli_expecting_error("train", "--config", tmp_path / "bad.json", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "bad.json is not valid JSON"),
        ('{\n// shorter\n"steps": 5}', "line 2"),
        ('{"steps": 5, "steps": 6}', "'steps' is set twice"),
    ],
)
def test_malformed_config_file_is_named_with_its_error(run_cli_expecting_error, tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    assert message in run_cli_expecting_error("train", "--config", tmp_path / "bad.json", "--out", tmp_path / "run")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fly", "invalid choice: 'fly'"),
        ("train flappy", "unknown preset 'flappy'"),
        ("train --stepz 5", "--stepz"),
        ("train --steps many", "--steps: expected an integer, not 'many'"),
        ("train --steps 1.5", "expected an integer"),
        ("train --steps 1e999999999", "expected an integer"),
        ("train --pipe-gap 1000", "pipe_gap must be an integer from 1 to 323"),
        ("train pixelcopter-dqn --pipe-gap 150", "pipe_gap is not an option of Pixelcopter"),
        ("train flappy-dqn --activation leaky", "dqn has no setting 'activation'"),
        ("train flappy-dqn --reward-clip 1", "expected 2 values"),
        ("train thesis-A0 --influence 2", "influence"),
        ("train thesis-A0 --game Pixelcopter", "'gap' does not support Pixelcopter"),
        ("train thesis-A6 --hidden 2000000000", "GB"),
        ("train flappy-dqn --batch-size 2000000000", "GB"),
        ("train --device tpu", "device must be"),
        ("train --resume", "--resume needs --out"),
        ("train --resume --out nowhere", "is not a run directory"),
        ("train --plugin nowhere.py", "neither an existing .py file nor a module name"),
        ("report . --plugin nowhere", "No module named 'nowhere'"),
        ("eval nowhere", "not a run directory"),
        ("eval gap --game pixelcopter", "'gap' does not support Pixelcopter"),
        ("eval gap --games 0", "games must be"),
        ("eval gap --sampled", "--sampled is for a trained agent"),
        ("eval random --checkpoint latest", "--checkpoint is for a trained agent"),
        ("eval gap --checkpoint best", "only a run directory"),
        ("eval flappy-dqn --sampled", "no action distribution"),
        ("eval flappy-dqn --game Pixelcopter", "plays FlappyBirdPixels-v0"),
        ("eval steer --game Pixelcopter --pipe-gap 150", "pipe_gap is not an option of Pixelcopter"),
        ("eval steer --game-options render_mode=human", "render_mode is not an option"),
        ("eval steer --width 100", "width must be"),
        ("eval pixelcopter-dqn --width 100 --preprocess dqn", "the model takes observations of shape"),
        ("eval steer --course 1-3 --first-course 0", "not allowed with"),
        ("eval steer --course training", "trained with --course"),
        ("watch gap --save clip.avi", ".gif or .mp4"),
        ("watch gap --save nowhere/clip.gif", "clip.gif'"),
        ("watch gap --save clip.gif --seconds 61", "[0.1, 60]"),
        ("watch gap --save clip.gif --seconds 0", "[0.1, 60]"),
        ("watch gap --save clip.gif --scale 0", "scale must be"),
        ("watch gap --save clip.gif --advice oracle", "'oracle'"),
        ("watch gap --save clip.gif --saliency", "observes pixels"),
        ("play pong", "FlappyBird, Pixelcopter"),
        ("play pixelcopter --fps 0", "fps must be"),
        ("report .", "contains no run"),
        ("sweep", "at least one preset or --config"),
        ("sweep thesis-A6 --seed 1", "--seeds"),
        ("sweep thesis-A6 --vary influence", "its values"),
        ("sweep thesis-A6 --vary influenc 0.1", "did you mean 'influence'"),
        ("sweep thesis-A0 --vary influence 0.1 7", "influence"),
        ("sweep thesis-A6 --vary influence 0.1 0.2", "no effect without a heuristic"),
        ("sweep thesis-A6 --gamma 0.5 --vary gamma 0.9", "both set and varied"),
        ("sweep thesis-A6 --partition gpu", "needs --slurm"),
        ("sweep thesis-A6 --minutes 0", "needs --slurm"),
        ("sweep thesis-A6 --slurm --minutes 0", "minutes must be"),
        ("sweep thesis-A6 --slurm --workers 0", "workers must be"),
        ("sweep thesis-A6 --slurm --mem=", "must not be empty"),
    ],
)
def test_invalid_arguments_get_one_line_and_write_nothing(
    run_cli_expecting_error, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(tmp_path)
    assert message in run_cli_expecting_error(*command.split())
    assert not list(tmp_path.iterdir())


def test_eval_counts_truncated_episodes(run_cli):
    result = json.loads(run_cli("eval", "planner", "--games", 5, "--max-ticks", "5e2", "--json"))
    assert result["truncated"] == 5
    assert result["scores"] == [12] * 5  # pipe k scores on tick 66 + 36 k, or a little later
    assert "0 of them truncated" in run_cli("eval", "random", "--game", "Pixelcopter")


def test_eval_gives_an_interval_around_its_mean(run_cli):
    result = json.loads(run_cli("eval", "steer", "--json"))
    score, scores = result["score"], np.array(result["scores"])
    assert (score["mean"], score["median"]) == (scores.mean(), np.median(scores))
    assert score["high"] - score["low"] == pytest.approx(2 * 1.96 * scores.std() / 10, rel=0.1)


def test_eval_passes_the_env_flags(run_cli):
    command = ["eval", "random", "--game", "pixelcopter", "--games", 5, "--json"]
    default, resized = (json.loads(run_cli(*command, *flags)) for flags in ([], ["--height", 200, "--fps", 60]))
    assert resized["conditions"]["env_kwargs"] == {"height": 200, "fps": 60}
    assert resized["steps"] != default["steps"]


def test_eval_plays_seen_or_unseen_courses(run_cli, tmp_path):
    (tmp_path / "split.json").write_text(json.dumps(TINY["reinforce"].replace(games=20).to_dict()))
    run_cli("train", "--config", tmp_path / "split.json", "--course", "0-2,4", "--out", run := tmp_path / "run")
    for flags, expected in (
        ("--games 3", [3, 5, 6]),
        ("--course training", [0, 1, 2, 4]),
        ("--course 2-3", [2, 3]),
    ):
        assert json.loads(run_cli("eval", run, "--json", *flags.split()))["courses"] == expected


def test_sb3_zip_opens_only_with_allow_pickle(run_cli, run_cli_expecting_error, tmp_path):
    from stable_baselines3 import A2C

    env_kwargs = {"preprocess": "Subsample(8), Grayscale()", "frame_skip": 2}
    A2C("MlpPolicy", gymnasium.make("PixelcopterPixels-v0", **env_kwargs), device="cpu").save(
        path := tmp_path / "a.zip"
    )
    assert "--allow-pickle" in run_cli_expecting_error("eval", path)
    assert "--env-id" in run_cli_expecting_error("eval", path, "--allow-pickle")
    flags = ["--allow-pickle", "--env-id", "PixelcopterPixels-v0", "--frame-skip", 2]
    assert "takes observations of shape (6, 6)" in run_cli_expecting_error("eval", path, *flags)
    flags += ["--preprocess", env_kwargs["preprocess"]]
    assert json.loads(run_cli("eval", path, *flags, "--json"))["conditions"]["env_kwargs"] == env_kwargs
    run_cli("watch", path, *flags, "--saliency", "--seconds", 0.2, "--save", tmp_path / "a.mp4")
    assert (tmp_path / "a.mp4").stat().st_size > 1000


def test_export_writes_only_a_new_file(run_cli, run_cli_expecting_error, runs, tmp_path):
    run_cli("export", runs / "dqn", path := tmp_path / "a.safetensors", "--checkpoint", "initial")
    flags = ["--games", 3, "--json"]
    assert run_cli("eval", path, *flags) == run_cli("eval", runs / "dqn", "--checkpoint", "initial", *flags)
    assert "already exists" in run_cli_expecting_error("export", runs / "dqn", path)


@pytest.mark.parametrize("name", PRETRAINED)
def test_bundled_agent_plays_well(run_cli, name):
    assert json.loads(run_cli("eval", name, "--games", 10, "--max-ticks", 1000, "--json"))["truncated"] >= 7
    assert sum(path.stat().st_size for path in PRETRAINED.values()) <= 12e6


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can be left without a display")
@pytest.mark.parametrize("command", [["play"], ["watch", "gap"]])
def test_missing_display_is_reported(command):
    environment = {
        k: v for k, v in os.environ.items() if k not in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY")
    }
    (line,) = run_python("-m", "flappy_agents", *command, env=environment, check=False).stderr.splitlines()
    assert "no display" in line


def test_play_session_starts_crashes_and_restarts():
    session = PlaySession(gymnasium.make("FlappyBirdPixels-v0").unwrapped)
    first_frame = session.frame
    session.handle_keys([])
    assert session.frame is first_frame
    session.handle_keys(["space"])
    while not session.caption:
        session.handle_keys([])
    for _ in range(12):
        session.handle_keys(["click"])
    assert "again" in session.caption
    session.handle_keys(["click"])
    np.testing.assert_array_equal(session.frame, first_frame)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("first, second = state", "too many values to unpack"), ("import nowhere", "No module named 'nowhere'")],
)
def test_error_in_a_plugin_prints_its_traceback(tmp_path, monkeypatch, capsys, statement, expected):
    monkeypatch.setattr(registry, "_HEURISTICS", dict(registry._HEURISTICS))
    monkeypatch.setattr(plugins, "_loaded_plugins", [])
    (plugin := tmp_path / "faulty_advice.py").write_text(
        "from flappy_gym.heuristics import register_heuristic\n"
        f"def advise(state):\n    {statement}\n"
        "register_heuristic('faulty', advise)\n"
    )
    assert main(["eval", "faulty", "--plugin", str(plugin)]) == 1
    error_output = capsys.readouterr().err
    assert 'faulty_advice.py", line 3' in error_output
    assert expected in error_output


def test_output_survives_a_legacy_console_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["watch", "steer", "--seconds", "0.1", "--save", str(tmp_path / "鳥.gif")]) == 0
    assert b"\\u9ce5.gif" in stream.buffer.getvalue()
