"""Time and memory of each command, scaling of evaluation, and speed of the analysis maps. Needs an idle machine."""

import contextlib
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import measure_throughput, parse_name_filter, print_header, print_row

# A child's ru_maxrss starts at its parent's, so a minimal interpreter launches each command and reports on it.
# As a subreaper it also collects the fork server, whose usage includes that of a sweep's workers.
LAUNCHER = """
import contextlib, ctypes, os, resource, sys, time
PR_SET_CHILD_SUBREAPER = 36
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
start = time.perf_counter()
discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status = os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=discard_stdout), 0)
seconds = time.perf_counter() - start
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""

FIRST_STEP = "import gymnasium as g; e = g.make('flappy_gym:FlappyBirdPixels-v0'); e.reset(); e.step(0)"
TRAIN_COMMAND = "train thesis-A6 --games 10000 --out a6"
SWEEP_COMMAND = "sweep thesis-A6 --games 5000 --seeds 0 1"
COMMANDS = (
    "--help",
    "train --help",
    TRAIN_COMMAND,
    "report a6",
    "report a6-long",
    f"{SWEEP_COMMAND} --workers 1 --out one",
    f"{SWEEP_COMMAND} --workers 2 --out two",
    "eval gap",
    "eval planner --max-ticks 2000",
    "eval flappy-dqn --max-ticks 2000",
    "watch flappy-dqn --seconds 5 --save clip.gif",
    "watch flappy-dqn --seconds 5 --save clip.mp4 --saliency",
    "export flappy-dqn dqn.zip",
)
LOG_REPETITIONS = 20
SCALING_AGENT, EPISODE_COUNTS, TICK_LIMITS = "flappy-ppo", (100, 400), (1000, 4000)


def measure_python(*arguments):
    """Run Python. Return its seconds, and the peak resident bytes of the largest process that it consists of."""
    command = [sys.executable, "-I", "-S", "-c", LAUNCHER, sys.executable, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"python {' '.join(arguments)} failed:\n{result.stderr}")
    seconds, peak_bytes = map(float, result.stdout.split())
    return seconds, peak_bytes


def measure_command(command):
    return measure_python("-m", "flappy_agents", *command.split())


def print_usage(label, seconds, peak_bytes):
    print_row(label, f"{seconds:.2f}", f"{peak_bytes / 1e6:,.0f}")


def replicate_logs(run_directory, copy_directory):
    """Copy a run, with the rows of each log repeated LOG_REPETITIONS times."""
    shutil.copytree(run_directory, copy_directory, ignore=shutil.ignore_patterns("report"))
    for name in ("games.csv", "updates.csv", "actions.txt"):
        text = (run_directory / name).read_text()
        rows = text.partition("\n")[2] if name.endswith("csv") else text
        (copy_directory / name).write_text(text + (LOG_REPETITIONS - 1) * rows)


def benchmark_commands(is_selected):
    print_header("Command", "Seconds", "Peak MB of the largest process")
    if is_selected(label := "import to first step"):
        measure_python("-c", FIRST_STEP)  # fills Numba's cache
        print_usage(label, *measure_python("-c", FIRST_STEP))
    for command in filter(is_selected, COMMANDS):
        if command.startswith("report") and not Path("a6").exists():
            measure_command(TRAIN_COMMAND)
        if command == "report a6-long":
            replicate_logs(Path("a6"), Path("a6-long"))
        print_usage(f"`{command}`", *measure_command(command))


def benchmark_evaluation_scaling():
    from flappy_agents import evaluate, load

    agent = load(SCALING_AGENT)
    evaluate(agent, 1, 10)
    print_header(f"Episodes of `{SCALING_AGENT}`", "Tick limit", "Seconds", "Microseconds per episode and tick")
    for episode_count, max_ticks in itertools.product(EPISODE_COUNTS, TICK_LIMITS):
        start = time.perf_counter()
        evaluate(agent, episode_count, max_ticks)
        seconds = time.perf_counter() - start
        print_row(
            episode_count, f"{max_ticks:,}", f"{seconds:.2f}", f"{1e6 * seconds / episode_count / max_ticks:.2f}"
        )


def benchmark_maps():
    import torch

    from flappy_agents import analysis, load

    torch.set_num_threads(1)
    agent = load("flappy-shallow")
    observation = analysis.game_observations(agent, 58)[-1]
    inputs = torch.from_numpy(observation).flatten()[None]

    @torch.no_grad()
    def run_forward_passes():
        for _ in range(100):
            agent.policy.actor(inputs)
        return 100

    methods = {"saliency": analysis.saliency, "feature map": analysis.feature_map}
    map_fns = [lambda method=method: np.size(method(agent, observation)) for method in methods.values()]
    baseline, *results = measure_throughput([run_forward_passes, *map_fns], 0.2)
    print_header("Map of the shallow network", "Milliseconds", "Speedup over a forward pass per pixel")
    for name, result in zip(methods, results, strict=True):
        print_row(name, f"{1e3 * observation.size / result.rate:.2g}", f"{result.rate / baseline.rate:,.0f}")


def main():
    is_selected = parse_name_filter(__doc__)
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        benchmark_commands(is_selected)
    if is_selected("evaluation scaling"):
        benchmark_evaluation_scaling()
    if is_selected("maps"):
        benchmark_maps()


if __name__ == "__main__":
    main()
