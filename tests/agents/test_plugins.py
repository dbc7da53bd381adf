"""--plugin, on every command and in sweep workers."""

import json
import sys

import pytest
from helpers import ROOT, run_python
from PIL import Image
from tiny_runs import TINY_FLAGS, assert_same_run

from flappy_agents import plugins
from flappy_agents.cli import main
from flappy_agents.plugins import get_loaded_plugins, load_plugin

SCRIPT = """
import json, sys
import pygame
from flappy_agents.cli import main
from flappy_agents.report import sections

sections.VIDEO_SECONDS = 0.2
pygame.display.init()
pygame.event.post(pygame.event.Event(pygame.QUIT))  # ends `play`
for command in json.loads(sys.argv[1]):
    assert main(command) == 0, command
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Runs commands with the example plugins in another process, so that this one has none of them."""
    directory = tmp_path_factory.mktemp("plugins")
    heuristic, algorithm, game = (
        ["--plugin", str(ROOT / f"examples/{name}.py")] for name in ("own_heuristic", "a2c_plugin", "hurdles")
    )
    advised = [*TINY_FLAGS, "--heuristic", "follow-gap", *heuristic]
    a2c = "flappy-a2c --steps 64 --n-envs 4 --eval-games 2 --eval-ticks 50 --game hurdles --game-options speed=3"
    commands = [
        ["play", "hurdles", *game],
        ["train", *advised, "--out", "alone"],
        ["sweep", *advised, "--seeds", "0", "--out", "advised"],
        ["sweep", *f"{a2c} --observation pixels --vary n-steps 4 --seeds 0 --out a2c".split(), *algorithm, *game],
        ["eval", "planner", "--game", "hurdles", "--game-options", "speed=4", "--max-ticks", "99", *game],
        ["watch", "a2c/flappy-a2c,n_steps=4/seed-0", "--saliency", "--seconds", "0.2", "--save", "a.gif", *game],
        ["report", "a2c", *algorithm, *game],
        ["train", "flappy-a2c", "--help", *algorithm],
    ]
    (directory / "stdout").write_text(run_python("-c", SCRIPT, json.dumps(commands), cwd=directory).stdout)
    return directory


@pytest.fixture
def isolated_imports(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded_plugins", [])
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_heuristic_gives_the_same_run_alone_and_in_a_sweep(workspace):
    assert_same_run(workspace / "advised/thesis-A0/seed-0", workspace / "alone")


def test_heuristics_run_needs_its_plugin_only_to_resume(workspace, run_cli, run_cli_expecting_error):
    result = json.loads(
        run_cli("eval", workspace / "alone", "--games", 4, "--max-ticks", 300, "--sampled", "--json")
    )
    assert result["steps"] == json.loads((workspace / "alone/evaluation.json").read_text())["steps"]
    assert "follow-gap" in run_cli_expecting_error(
        "train", "--resume", "--out", workspace / "alone", "--games", 200
    )


def test_game_and_algorithm_work_in_every_command(workspace):
    output = " ".join((workspace / "stdout").read_text().split())
    assert "best score: 0" in output
    assert "conditions: HurdlesState-v0, speed=4" in output
    assert "--n-steps INT Steps of each env in a rollout. (default: 8)" in output
    with Image.open(workspace / "a.gif") as gif:
        assert gif.size == (512, 384)
    assert {"agent.gif", "saliency.png"} <= {path.name for path in (workspace / "a2c/report").iterdir()}


@pytest.mark.parametrize("command", ["eval", "report"])
def test_absent_plugin_is_named(workspace, run_cli_expecting_error, command):
    message = run_cli_expecting_error(command, workspace / "a2c/flappy-a2c,n_steps=4/seed-0")
    assert "'a2c'" in message
    assert "--plugin" in message


def test_file_is_imported_once_and_shadows_no_module(tmp_path, isolated_imports, capsys):
    (tmp_path / "plugin_sibling.py").write_text("print('sibling')")
    (tmp_path / "colorsys.py").write_text("import plugin_sibling\nprint('plugin')")
    for name in ("colorsys.py", "plugin_sibling.py", "colorsys.py"):
        load_plugin(tmp_path / name)
    assert capsys.readouterr().out.split() == ["sibling", "plugin"]
    assert get_loaded_plugins() == (str(tmp_path / "colorsys.py"), str(tmp_path / "plugin_sibling.py"))
    assert hasattr(__import__("colorsys"), "rgb_to_hsv")


def test_module_is_found_in_the_working_directory(tmp_path, isolated_imports, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plugin_module.py").write_text("print('imported')")
    load_plugin("plugin_module")
    assert capsys.readouterr().out == "imported\n"


def test_failing_plugin_is_reported_with_its_line(tmp_path, isolated_imports, capsys):
    (path := tmp_path / "failing.py").write_text("\n1 / 0")
    assert main(["eval", "gap", "--plugin", str(path)]) == 1
    assert 'failing.py", line 2' in capsys.readouterr().err
    assert get_loaded_plugins() == ()
