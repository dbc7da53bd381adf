"""Input errors are told apart from bugs."""

import gymnasium as gym
import pytest

from flappy_agents import PRESETS, plugins
from flappy_agents.errors import is_user_error
from flappy_agents.storage.checkpoint import Checkpoint
from flappy_agents.storage.directory import RunDirectory


def catch_error(function):
    with pytest.raises((ValueError, OSError)) as caught:
        function()
    return caught.value


@pytest.mark.parametrize(
    "function",
    [
        lambda: gym.make("FlappyBirdState-v0", frame_skip=0),
        lambda: PRESETS["flappy-ppo"].replace(gamma=2),
        lambda: RunDirectory("nowhere").config_file.read_text(),
        lambda: plugins.load_plugin("nowhere.at_all"),
    ],
)
def test_invalid_input_is_a_user_error(function):
    assert is_user_error(catch_error(function))


def test_failed_operation_in_our_code_is_not_a_user_error(tmp_path):
    checkpoint = Checkpoint(PRESETS["flappy-ppo"], {"policy": {"ragged": [[1], []]}}, {})
    assert not is_user_error(catch_error(lambda: checkpoint.write(tmp_path / "checkpoint")))


@pytest.mark.parametrize("statement", ["a, b = 1, 2, 3", "raise ValueError('bug')", "open('nowhere')"])
def test_error_in_a_plugin_is_not_a_user_error(tmp_path, monkeypatch, statement):
    monkeypatch.setattr(plugins, "_loaded_plugins", [])
    monkeypatch.syspath_prepend(tmp_path)
    (path := tmp_path / "failing_import.py").write_text(statement)
    assert not is_user_error(catch_error(lambda: plugins.load_plugin(path)))
    (path := tmp_path / f"failing_call_{len(statement)}_{statement[0]}.py").write_text(
        f"def fail():\n    {statement}"
    )
    plugins.load_plugin(path)
    assert not is_user_error(catch_error(__import__(path.stem).fail))
