"""The `flappy-gym` command."""

import argparse
import atexit
import gc
import importlib
import io
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import flappy_gym
from flappy_agents.errors import Interrupted, format_error, is_user_error
from flappy_agents.plugins import load_plugin

# Each command's summary, and the extras with which it runs.
COMMANDS = {
    "train": ("Train an agent into a run directory.", "[train] or [agents]"),
    "eval": ("Score an agent or a heuristic, by default on unseen courses.", "[window] or [agents]"),
    "watch": ("Watch an agent play, in a window or a GIF or MP4 file.", "[window], or [agents] for an MP4"),
    "play": ("Play a game yourself.", "[window]"),
    "sweep": ("Train configs x settings x seeds, locally or on Slurm.", "[agents]"),
    "report": ("Write an HTML page that compares runs or sweeps.", "[agents]"),
    "export": ("Write an agent to one file: ONNX, safetensors or an SB3 zip.", "[agents]"),
}
EPILOG = (
    "Each command has its own --help. With [window] alone, eval and watch take heuristics, the bundled PPO agents "
    'and ONNX files. Other agents need [agents]. To install an extra, run in a clone: pip install ".[window]"'
)
SHARED_MODULES = {
    *("annotated_types", "docstring_parser", "filelock", "onnx", "PIL", "pydantic", "rich", "safetensors"),
    "threadpoolctl",
}
AGENTS_MODULES = {
    *("imageio_ffmpeg", "jinja2", "matplotlib", "onnxscript", "pandas", "scipy", "stable_baselines3"),
    *("tensorboard", "torch"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. An error in the user's input is printed as one line on stderr, and any other in full.

    Args:
        arguments: The command line without the program's name. By default, `sys.argv[1:]`.

    Returns:
        The exit status: 0, 1 after an error, or 128 plus the number of the signal that stopped the command.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    atexit.register(_skip_final_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows a pipe's encoding lacks most characters
    try:
        _run_command(arguments)
        sys.stdout.flush()
    except SystemExit as exit_request:  # argparse's, after --help or --version
        if exit_request.code:
            raise
    except Interrupted as interrupt:
        return _report_failure(format_error(interrupt), 128 + interrupt.signal)
    except KeyboardInterrupt:
        return _report_failure("interrupted", 130)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and (module := _get_extra_module(error)):
            is_window = module in SHARED_MODULES and "[window]" in COMMANDS[arguments[0]][1]
            extra = "window" if is_window else "agents"
            return _report_failure(f"{arguments[0]} needs {module}: install flappy-gym[{extra}]")
        # flappy_gym's own messages say how to install PLE and pygame.
        if is_user_error(error) or (isinstance(error, ModuleNotFoundError) and error.name in ("ple", "pygame")):
            return _report_failure(format_error(error))
        traceback.print_exc()
        return 1
    return 0


def _run_command(arguments: list[str]) -> None:
    """Parse in two passes, since a command's flags depend on the plugins, and only its own module is imported."""
    root = _Parser("flappy-gym", epilog=EPILOG, allow_abbrev=False)
    root.add_argument("--version", action="version", version=flappy_gym.__version__)
    subparsers = root.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (purpose, extras) in COMMANDS.items():
        summary = f"{purpose} Needs {extras}."
        parser = subparsers.add_parser(name, help=summary, description=summary, add_help=False, allow_abbrev=False)
        parser.add_argument("-h", "--help", action="store_true", help="Show this help.")
        description = "Import this first, to register games, heuristics, steps or algorithms. Can be repeated."
        parser.add_argument("--plugin", action="append", default=[], metavar="FILE_OR_MODULE", help=description)
    options, _ = root.parse_known_args(arguments)
    for plugin in options.plugin:
        load_plugin(plugin)
    parser = subparsers.choices[options.command]
    try:
        command = importlib.import_module(f"{__name__}.commands.{options.command}")
    except ModuleNotFoundError as error:
        if not (options.help and _get_extra_module(error)):
            raise
        print(f"{parser.format_help()}\nThe other flags are listed once that extra is installed.")
        return
    command.add_arguments(parser)
    if hasattr(command, "EXCLUDED_SETTINGS"):
        from flappy_agents.cli import settings

        if options.help:
            settings.add_setting_help(parser, arguments, command.EXCLUDED_SETTINGS)
        else:
            settings.add_setting_flags(parser)
    if options.help:
        parser.print_help()
    else:
        command.run_command(parser.parse_intermixed_args(arguments[1:]))


def _skip_final_collection() -> None:
    """Collecting torch's objects delays the exit by half a second. But triton reports uncollected ones as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _get_extra_module(error: ModuleNotFoundError) -> str | None:
    package = (error.name or "").partition(".")[0]
    return package if package in SHARED_MODULES | AGENTS_MODULES else None


def _report_failure(message: str, status: int = 1) -> int:
    print(f"flappy-gym: {message}", file=sys.stderr)
    return status
