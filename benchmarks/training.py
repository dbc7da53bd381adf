"""Times the training commands, compares PPO with stock SB3's, and draws the README's learning curves.

By default it takes about 3 minutes, and a DQN preset about 8. It needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import format_rate, print_header, print_row

STOCK_PLUGIN = Path(__file__).with_name("stock_ppo.py")
FIGURE = Path(__file__).parents[1] / "docs" / "learning-curves.png"
MAX_RSS_BYTES = 1 if sys.platform == "darwin" else 1024  # the unit of ru_maxrss
CURVES = {
    "flappy-ppo": ("flappy-ppo", "#0072B2"),
    "flappy-stock-ppo": ("Stock SB3 PPO, same input and network", "#E69F00"),
    "ppo": ("ppo, from whole frames", "#555555"),
}
WARM_UP_STEPS = 2_500


def run_training(preset, run_directory, *flags):
    """Run the command, and return its wall time and peak memory in bytes.

    A child's peak includes its parent's at the fork, so this process imports nothing large beforehand.
    """
    plugin = ["--plugin", str(STOCK_PLUGIN)] if "stock" in preset else []
    arguments = ["train", preset, *plugin, "--device", "cpu", "--out", str(run_directory), *map(str, flags)]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "flappy_agents", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"flappy-gym {' '.join(arguments)} exited with status {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss * MAX_RSS_BYTES


def measure_preset(preset, output_directory, flags):
    """Train a preset, after a short run that fills Numba's cache, print its row, and return its steps a second."""
    run_training(preset, output_directory / "warm-up" / preset, "--steps", WARM_UP_STEPS, "--eval-ticks", 10)
    run_directory = output_directory / preset
    command_seconds, peak_bytes = run_training(preset, run_directory, *flags)
    evaluation = json.loads((run_directory / "evaluation.json").read_text())
    training = evaluation["training"]
    rate = training["steps"] / training["seconds"]
    disk_bytes = sum(path.stat().st_size for path in run_directory.rglob("*") if path.is_file())
    print_row(
        f"`{preset}`",
        f"{command_seconds:.0f} s",
        f"{training['seconds']:.0f} s",
        format_rate(training["steps"]),
        format_rate(rate),
        f"{peak_bytes / 1e9:.2f} GB",
        f"{disk_bytes / 1e6:.1f} MB",
        f"{evaluation['return']['mean']:,.0f}",
        evaluation["games"] - evaluation["truncated"],
    )
    return rate


def draw_curves(output_directory, figure_path):
    import pandas as pd
    from matplotlib.figure import Figure
    from matplotlib.ticker import StrMethodFormatter

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for preset, (label, color) in CURVES.items():
        progress = pd.read_csv(output_directory / preset / "progress.csv")
        scores = progress["score"].rolling(9, min_periods=1, center=True).median()
        axes.plot(progress["seconds"], scores, label=label, color=color, linewidth=2)
    axes.set(xlabel="Wall time of training (s)", ylabel="Pipes per crash, while exploring", yscale="log")
    axes.set(xlim=(0, None), ylim=(0.1, max(axes.get_ylim()[1], 10)), title="FlappyBird from pixels")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(figure_path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", help="time these presets instead, and draw no figure")
    parser.add_argument("--steps", type=int, help="shorten every run to this many steps")
    parser.add_argument("--figure", type=Path, default=FIGURE, help="default: docs/learning-curves.png")
    parser.add_argument("--out", type=Path, help="keep the runs in this new directory")
    arguments = parser.parse_args()
    flags = ["--steps", arguments.steps] if arguments.steps else []

    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.out or Path(temporary_directory)
        print_header(
            "Preset", "Command", "Training", "Steps", "Steps a second", "Memory", "Disk", "Return", "Crashes"
        )
        rates = {preset: measure_preset(preset, output_directory, flags) for preset in arguments.presets or CURVES}
        if not arguments.presets:
            ratio = rates["flappy-ppo"] / rates["flappy-stock-ppo"]
            print(f"\nflappy-ppo makes {ratio:.1f} times as many steps a second as stock PPO.")
            draw_curves(output_directory, arguments.figure)


if __name__ == "__main__":
    main()
