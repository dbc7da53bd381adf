import os
import runpy

import gymnasium as gym
import hypothesis
import pytest

from flappy_gym import GAMES
from flappy_gym.games import registry

# No test opens a real window or plays a sound.
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ["MPLBACKEND"] = "agg"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

pytest.register_assert_rewrite("helpers", "tiny_runs")


@pytest.fixture(scope="module")
def pong(pytestconfig):
    """The globals of examples/pong.py, whose games are registered for one module."""
    previous_ids = set(gym.registry)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_GAMES", {name: registry._GAMES[name] for name in GAMES})
        yield runpy.run_path(pytestconfig.rootpath / "examples/pong.py")
    for env_id in gym.registry.keys() - previous_ids:
        del gym.registry[env_id]


def pytest_addoption(parser):
    parser.addoption(
        "--full-examples", action="store_true", help="train the examples in full, and check that they learn"
    )
