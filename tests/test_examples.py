"""The examples run and learn. The slow ones train in full only with --full-examples (`make test-libraries`)."""

import importlib.util
import runpy
import subprocess
import sys

import pytest
from helpers import ROOT

EXAMPLES = ROOT / "examples"

# Each training script's required module, and whether it is fast enough to train in full in every test run.
TRAINING_SCRIPTS = {
    "sb3_dqn.py": ("stable_baselines3", False),
    "assisted_vs_unaided.py": ("stable_baselines3", False),
    "custom_heuristic_ppo.py": ("stable_baselines3", True),
    "libraries/sb3_ppo.py": ("stable_baselines3", True),
    "libraries/rl_zoo.py": ("rl_zoo3", False),
    "libraries/torchrl_ppo.py": ("torchrl", False),
    "libraries/tianshou_ppo.py": ("tianshou", False),
    "libraries/rllib_ppo.py": ("ray", False),
}
MIN_TRAINED_RETURN = -2  # a uniform random policy's is below -4 in both games


def run_example(script, *arguments):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")


def parse_mean_returns(output):
    return [float(text.split()[0]) for text in output.split("mean return:")[1:]]


def test_random_agent_plays_five_episodes(capsys):
    run_example("random_agent.py")
    assert capsys.readouterr().out.count("pipes") == 5


def test_wrapper_chain_equals_preprocess_keyword(capsys):
    run_example("wrapper_chain.py")
    assert "equal: True" in capsys.readouterr().out


@pytest.mark.parametrize("script", TRAINING_SCRIPTS)
def test_example_learns(script, request, tmp_path, monkeypatch):
    module, is_fast = TRAINING_SCRIPTS[script]
    if not (importlib.util.find_spec(module) and (is_fast or request.config.getoption("--full-examples"))):
        pytest.skip("make test-libraries trains this example")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    result = subprocess.run([sys.executable, EXAMPLES / script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert min(parse_mean_returns(result.stdout)) > MIN_TRAINED_RETURN


@pytest.mark.parametrize(
    ("script", "algorithm", "total_steps", "model_count"),
    [
        ("sb3_dqn.py", "stable_baselines3.DQN", 120, 1),
        ("assisted_vs_unaided.py", "flappy_agents.REINFORCE", 1000, 2),
    ],
)
def test_short_run_of_slow_example_updates_weights(
    script, algorithm, total_steps, model_count, monkeypatch, capsys
):
    module, _, name = algorithm.partition(".")
    algorithm_class = getattr(pytest.importorskip(module), name)
    learn, runs = algorithm_class.learn, []

    def learn_and_record(model, *args, **kwargs):
        initial_weights = model.policy.parameters_to_vector()
        learn(model, *args, **kwargs)
        runs.append((model.num_timesteps, (model.policy.parameters_to_vector() != initial_weights).any()))

    monkeypatch.setattr(algorithm_class, "learn", learn_and_record)
    run_example(script, total_steps)
    assert len(runs) == len(parse_mean_returns(capsys.readouterr().out)) == model_count
    for step_count, weights_changed in runs:
        assert total_steps <= step_count < 10 * total_steps
        assert weights_changed
