"""Small configs for the tests of agents."""

import pandas as pd
from helpers import assert_same
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from flappy_agents import PRESETS
from flappy_agents.storage.checkpoint import Checkpoint

_SHORT = {"eval_games": 4, "eval_ticks": 300}
_DQN = PRESETS["pixelcopter-dqn"].replace(
    steps=800, n_envs=8, batch_size=8, learning_starts=80, buffer_size=400, target_update_interval=64, **_SHORT
)
_REINFORCE = PRESETS["thesis-A0"].replace(
    games=120, games_per_update=20, n_envs=8, hidden=[12], decay=0.99, **_SHORT
)
_PPO = PRESETS["pixelcopter-ppo"].replace(
    steps=1024, n_envs=8, n_steps=8, batch_size=16, net_arch=[32, 16], max_episode_steps=12, device="cpu", **_SHORT
)

# Runs of a second or so. The replay buffers wrap around.
TINY = {
    "dqn": _DQN,
    "dqn-state": _DQN.replace(observation="state", game="FlappyBird"),
    "dqn-curriculum": _DQN.replace(
        observation="state",
        game="FlappyBird",
        initial_pipe_gap=300,
        pipe_gap_steps=600,
        heuristic="steer",
        decay=0.98,
    ),
    "dqn-stock": PRESETS["pixelcopter-dqn-report"].replace(
        steps=400, learning_starts=50, buffer_size=150, batch_size=4, exploration_steps=300, **_SHORT
    ),
    "ppo": _PPO,
    "ppo-advice": _PPO.replace(
        observation="state", heuristic="steer", decay=0.98, optimizer="adam", overlap=False, n_epochs=2
    ),
    "reinforce": _REINFORCE,
    "reinforce-state": _REINFORCE.replace(
        observation="state", game="Pixelcopter", heuristic=None, optimizer="adam"
    ),
}


# With "--decay 0.99", these flags make TINY["reinforce"].
TINY_FLAGS = (
    *("thesis-A0", "--games", "120", "--games-per-update", "20", "--n-envs", "8", "--hidden", "12"),
    *("--eval-games", "4", "--eval-ticks", "300"),
)


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"}


def read_results(run):
    """Return the content of a run's logs and checkpoints, without wall times."""
    results = {
        log: (run / log).read_text()
        for log in ("games.csv", "actions.txt", "updates.csv", "evaluations.csv")
        if (run / log).exists()
    }
    results["progress.csv"] = pd.read_csv(run / "progress.csv").drop(columns="seconds").to_csv()
    (events,) = (run / "tensorboard").iterdir()
    results["tensorboard"] = "".join(
        f"{event.step} {value.tag} {value.simple_value}\n"
        for event in LegacyEventFileLoader(str(events)).Load()
        for value in sorted(event.summary.value, key=lambda value: value.tag)
        if value.tag not in ("time/fps", "time/time_elapsed")
    )
    for path in sorted(run.glob("checkpoints/*.safetensors")):
        results[path.name] = {**Checkpoint.read(path).arrays, "logs": None}  # a copy of rows, if a log was held
    return results


def assert_same_run(first, second):
    assert_same(read_results(first), read_results(second))
