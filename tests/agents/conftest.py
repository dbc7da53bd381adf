import pytest
import torch
from tiny_runs import TINY

from flappy_agents import train
from flappy_agents.cli import main

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A finished run of each algorithm. Copy one before changing it."""
    root = tmp_path_factory.mktemp("runs")
    for name in ("dqn", "reinforce"):
        train(TINY[name], root / name)
    return root


@pytest.fixture
def run_cli(capsys):
    """Runs a command that must succeed, and returns its stdout."""

    def run(*arguments):
        status, captured = main([*map(str, arguments)]), capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    return run


@pytest.fixture
def run_cli_expecting_error(capsys):
    """Runs a command that must fail with one line on stderr, and returns that line."""

    def run(*arguments):
        assert main([*map(str, arguments)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run
