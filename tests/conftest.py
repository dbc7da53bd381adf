import os

import hypothesis
import pytest

# No test opens a real window or plays a sound.
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ["MPLBACKEND"] = "agg"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

pytest.register_assert_rewrite("helpers", "tiny_runs")


def pytest_addoption(parser):
    parser.addoption(
        "--full-examples", action="store_true", help="train the examples in full, and check that they learn"
    )
