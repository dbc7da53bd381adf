"""RL Zoo's own training script, with the hyperparameters in `flappy_agents.zoo`. It writes to logs/.

Usage: python examples/libraries/rl_zoo.py [STEPS]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

command = (
    "rl_zoo3.train --algo ppo --env FlappyBirdState-v0 --gym-packages flappy_gym --conf-file flappy_agents.zoo"
)
total_steps = sys.argv[1] if len(sys.argv) > 1 else "300000"
options = ["-n", total_steps, "--eval-freq", total_steps, "--eval-episodes", "20", "--seed", "0", "--verbose", "0"]
subprocess.run([sys.executable, "-m", *command.split(), *options], check=True)

evaluations_path = max(Path("logs/ppo").glob("*/evaluations.npz"), key=lambda path: path.stat().st_mtime)
print("mean return:", np.load(evaluations_path)["results"][-1].mean())
