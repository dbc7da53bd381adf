"""Callbacks, evaluation during training, kept weights, and training in notebooks."""

import pandas as pd
import pytest
from helpers import assert_same
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from tiny_runs import TINY, assert_same_run, read_directory, read_results

from flappy_agents import PPO, evaluate, load, train
from flappy_agents.errors import RunError
from flappy_agents.storage.checkpoint import Checkpoint
from flappy_agents.storage.directory import RunDirectory

NAMES = ["ppo", "dqn-state", "reinforce-state"]


class Spy(BaseCallback):
    """Records its hooks, and at call `stop_call` of `on_step` returns False or raises `error`."""

    def __init__(self, stop_call=None, error=None):
        super().__init__()
        self.stop_call, self.error, self.hooks, self.evaluations = stop_call, error, [], []

    def _on_training_start(self):
        self.hooks.append("training_start")
        self.total_timesteps = self.locals["total_timesteps"]

    def _on_rollout_start(self):
        self.hooks.append("rollout_start")
        self.evaluations += filter(None, [self.locals["evaluation"]])

    def _on_step(self):
        self.hooks.append("step")
        if self.n_calls == self.stop_call and self.error:
            raise self.error
        return self.n_calls != self.stop_call

    def _on_rollout_end(self):
        self.hooks.append("rollout_end")

    def _on_training_end(self):
        self.hooks.append("training_end")


def configure_evaluation(name):
    return TINY[name].replace(eval_every=250, keep_every=400, validation_games=3, validation_ticks=60)


@pytest.mark.parametrize("name", NAMES)
def test_run_that_a_callback_stops_resumes_exactly(tmp_path, name):
    config, spy, run = configure_evaluation(name), Spy(stop_call=37), tmp_path / "resumed"
    train(config, tmp_path / "uninterrupted")
    summary = train(config, run, callback=[Spy(), spy])
    assert spy.hooks[:3] + spy.hooks[-2:] == ["training_start", "rollout_start", "step", "step", "training_end"]
    assert spy.hooks.count("step") == 37
    assert summary["training"]["steps"] >= spy.num_timesteps > 0
    assert not RunDirectory(run).evaluation_file.exists()
    with pytest.raises(KeyError):
        train(config, run, resume=True, callback=(spy := Spy(5, KeyError())))
    assert Checkpoint.read(run / "checkpoints/latest.safetensors").metadata["num_timesteps"] >= spy.num_timesteps
    spy = Spy()
    assert "score" in train(config, run, resume=True, callback=spy)
    assert spy.hooks[-2:] == ["rollout_end", "training_end"]
    assert_same_run(tmp_path / "uninterrupted", run)


@pytest.mark.parametrize(("name", "algorithm"), [("ppo", PPO), ("dqn-state", DQN)])
def test_sb3s_checkpoint_callback_writes_zips_that_load(tmp_path, name, algorithm):
    train(TINY[name], tmp_path, callback=[CheckpointCallback(60, str(tmp_path / "zips")), spy := Spy()])
    assert algorithm.load(tmp_path / "zips/rl_model_480_steps.zip", device="cpu").num_timesteps == 480
    assert spy.total_timesteps == TINY[name].steps


def test_callback_class_is_rejected_before_anything_is_written(tmp_path):
    with pytest.raises(TypeError, match="callback must be an instance"):
        train(TINY["ppo"], tmp_path / "run", callback=Spy)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", NAMES)
def test_evaluations_select_best_and_leave_training_unchanged(tmp_path, name):
    run = tmp_path / "evaluated"
    train(TINY[name], tmp_path / "plain")
    summary = train(configure_evaluation(name), run, callback=(spy := Spy()))
    plain, evaluated = read_results(tmp_path / "plain"), read_results(run)
    for key in ("games.csv", "latest.safetensors"):
        assert_same(evaluated[key], plain[key])
    rows = pd.read_csv(run / "evaluations.csv")
    assert len(rows) >= 3
    assert (rows["total_steps"] // 250).diff().min() >= 1
    assert rows["total_steps"].iloc[-1] // 250 == summary["training"]["steps"] // 250
    assert [row["score"] for row in spy.evaluations[:2]] == pytest.approx(rows["score"][:2].tolist())
    assert evaluated["tensorboard"].count("eval/score") == len(rows)
    best = evaluate(load(run, "best"), 3, 60, first_course=2**61)
    assert best.scores.mean() == pytest.approx(rows["score"].max())
    assert not set(best.courses) & {*summary["courses"], *pd.read_csv(run / "games.csv")["course"]}


def test_kept_weights_are_those_of_a_run_of_that_length(tmp_path, run_cli, run_cli_expecting_error):
    train(TINY["ppo"].replace(keep_every=400), tmp_path / "kept")
    train(TINY["ppo"].replace(steps=448), tmp_path / "short")
    kept, short = (
        Checkpoint.read(tmp_path / path).arrays["policy"]
        for path in ("kept/checkpoints/step-448.safetensors", "short/checkpoints/latest.safetensors")
    )
    assert_same(kept, short)
    command = "eval", tmp_path / "kept", "--games", 2, "--max-ticks", 30, "--checkpoint"
    assert "score" in run_cli(*command, "step-448")
    assert "but has step-448, step-832" in run_cli_expecting_error(*command, "step-400")
    assert "or step-N" in run_cli_expecting_error(*command, "../latest")


def test_overwrite_replaces_only_the_runs_files(tmp_path):
    config, run = TINY["reinforce-state"], tmp_path / "run"
    train(configure_evaluation("ppo"), run)
    (run / "checkpoints/notes.txt").write_text("mine")
    before = read_directory(run)
    with pytest.raises(ValueError, match="theme"):
        train(config.replace(theme="red"), run, overwrite=True)
    with pytest.raises(RunError, match="resume and overwrite"):
        train(config, run, resume=True, overwrite=True)
    assert read_directory(run) == before
    train(config, run, overwrite=True)
    train(config, tmp_path / "new", overwrite=True)
    assert_same_run(run, tmp_path / "new")
    assert (run / "checkpoints/notes.txt").read_text() == "mine"


def test_overwrite_spares_another_programs_config(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(RunError, match="already holds"):
        train(TINY["reinforce-state"], tmp_path, overwrite=True)
    assert (tmp_path / "config.json").read_text() == "{}"


def test_training_cell_runs_twice_in_a_jupyter_kernel(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    source = """
from flappy_agents import PRESETS, train
config = PRESETS["flappy-ppo"].replace(steps=512, n_envs=8, batch_size=128, eval_games=2, eval_ticks=50)
print(train(config, "run", progress=True, overwrite=True)["games"])
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for _ in range(2)])
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name="python3", timeout=300)
    for cell in notebook.cells:
        bar, printed = cell.outputs
        assert '<progress value="1' in bar.data["text/html"]
        assert printed.text == "2\n"
