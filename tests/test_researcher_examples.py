"""The examples that take a researcher's own model, heuristic and courses through the tools."""

import csv
import re
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, run_python
from PIL import Image

from flappy_agents import load


def run_example(name, *arguments, directory, monkeypatch):
    """Run an example in this process, which has already imported torch, and return its globals."""
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_own_model_is_evaluated_and_analyzed(tmp_path, monkeypatch, capsys):
    variables = run_example("own_model.py", "4096", directory=tmp_path, monkeypatch=monkeypatch)
    assert "on 100 unseen courses" in capsys.readouterr().out
    assert variables["observation"].shape == (2, 20, 8)
    with Image.open(tmp_path / "saliency.png") as figure, Image.open(tmp_path / "model.gif") as video:
        assert len(np.unique(np.asarray(figure.convert("RGB")).reshape(-1, 3), axis=0)) > 100
        assert (video.size, video.n_frames) == ((288, 512), 90)


def test_own_heuristic_is_swept_and_reported(tmp_path):
    flags = ["--steps", 8192, "--n-envs", 32, "--eval-games", 2, "--eval-ticks", 200]
    run_python(ROOT / "examples/own_heuristic.py", *flags, cwd=tmp_path)
    sweep = tmp_path / "runs/advice"
    with (sweep / "summary.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["heuristic"], row["status"]) for row in rows] == [("", "finished")] * 2 + [
        ("follow-gap", "finished")
    ] * 2
    assert len({(sweep / row["run"] / "games.csv").read_text() for row in rows}) == 4
    assert "heuristic=follow-gap" in (sweep / "report/index.html").read_text(encoding="utf-8")


def test_course_split_evaluates_seen_and_unseen_courses(tmp_path, monkeypatch, capsys):
    run_example("course_split.py", "16384", directory=tmp_path, monkeypatch=monkeypatch)
    spans = re.findall(r"on courses (\d+ to \d+)", capsys.readouterr().out)
    assert spans == ["0 to 1", "2 to 101", "0 to 199", "200 to 299"]
    with (tmp_path / "runs/courses-2/games.csv").open(newline="") as file:
        assert {row["course"] for row in csv.DictReader(file)} == {"0", "1"}


@pytest.mark.parametrize("name", ["optuna_ppo.py", "minari_cloning.py"])
def test_example_is_short_and_uses_no_private_attribute(name):
    source = (ROOT / "examples" / name).read_text()
    assert len(source.splitlines()) <= 60
    assert not re.search(r"\._[a-z]", source)


def test_optuna_prunes_a_trial(tmp_path, monkeypatch, capsys):
    optuna = pytest.importorskip("optuna")
    monkeypatch.setattr(optuna.pruners.MedianPruner, "prune", lambda _pruner, _study, trial: trial.number == 1)
    study = run_example("optuna_ppo.py", "2", "131072", directory=tmp_path, monkeypatch=monkeypatch)["study"]
    assert [len(trial.intermediate_values) for trial in study.trials] == [3, 1]
    assert "1 trials pruned" in capsys.readouterr().out


def test_policy_cloned_from_a_minari_dataset_is_fine_tuned(tmp_path, monkeypatch, capsys):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    variables = run_example("minari_cloning.py", "planner", "1", directory=tmp_path, monkeypatch=monkeypatch)
    assert variables["dataset"].recover_environment().spec.kwargs["frame_skip"] == variables["config"].frame_skip
    assert float(re.search(r"cloned from \d+ steps: score ([\d.]+)", capsys.readouterr().out)[1]) > 2
    cloned, initial = load("cloned.safetensors"), load("runs/fine-tuned", "initial")
    assert (cloned.policy.parameters_to_vector() == initial.policy.parameters_to_vector()).all()
