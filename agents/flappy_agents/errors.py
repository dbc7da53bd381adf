"""The errors that the command line reports in one line."""

import contextlib
import math
import opcode
import traceback
from collections.abc import Iterator

from flappy_agents.plugins import get_loaded_plugins


class RunError(ValueError):
    """A config, a run or a checkpoint cannot be used, as `message` says. Only the CLI shows `cli_hint`."""

    def __init__(self, message: str, cli_hint: str = "") -> None:
        super().__init__(message)
        self.cli_hint = cli_hint


class DivergedError(FloatingPointError):
    """Training produced NaN or Inf."""


class Interrupted(KeyboardInterrupt):
    """The signal numbered `signal` stopped training, after a checkpoint was saved in `directory`."""

    def __init__(self, signal: int, directory: object) -> None:
        super().__init__(signal, directory)
        self.signal, self.cli_hint = signal, f"continue with --resume --out {directory}"

    def __str__(self) -> str:
        return "stopped and saved"


@contextlib.contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Start the message of any validation error with `source`, such as the file that is being read."""
    try:
        yield
    except ValueError as error:
        if is_user_error(error):
            raise RunError(f"{source}: {error}", getattr(error, "cli_hint", "")) from None
        raise


def is_user_error(error: BaseException) -> bool:
    """Whether `error` reports invalid input or a system limit. Any other error needs its traceback."""
    if isinstance(error, DivergedError | MemoryError):
        return True
    modules = [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(module.get(key) in get_loaded_plugins() for module in modules for key in ("__file__", "__name__")):
        return False
    return isinstance(error, OSError | RunError) or (isinstance(error, ValueError) and _is_raised_by_us(error))


def _is_raised_by_us(error: BaseException) -> bool:
    """Whether `error` and its causes come from `raise` statements in our packages, and not from an operation."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    return (
        entry is not None
        and entry.tb_frame.f_globals.get("__name__", "").startswith(("flappy_gym.", "flappy_agents."))
        and entry.tb_frame.f_code.co_code[entry.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
        and (error.__cause__ is None or _is_raised_by_us(error.__cause__))
    )


def format_error(error: BaseException) -> str:
    """Return the error's message and its `cli_hint`, as one line that is never empty."""
    fallback = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    message = " ".join(str(error).splitlines()) or fallback
    return f"{message}: {hint}" if (hint := getattr(error, "cli_hint", "")) else message


def require_finite(*values: float, update: int) -> None:
    """Raise `DivergedError` unless all `values`, such as losses or weight norms, are finite."""
    if not all(map(math.isfinite, values)):
        raise DivergedError(f"the network contains NaN or Inf at update {update}")
