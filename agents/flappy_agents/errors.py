"""The errors that the command line reports in one line."""

import math
import opcode
import traceback

from flappy_agents.plugins import get_loaded_plugins


class RunError(ValueError):
    """A config, a run directory or a checkpoint cannot be used as requested."""


class DivergedError(FloatingPointError):
    """Training produced NaN or Inf."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint was saved."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(signal, message)
        self.signal, self.message = signal, message

    def __str__(self) -> str:
        return self.message


USER_ERRORS = (ValueError, OSError, MemoryError, DivergedError)


def is_user_error(error: BaseException) -> bool:
    """Whether `error` reports invalid input or a system limit. Any other error needs its traceback."""
    if isinstance(error, DivergedError | MemoryError):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    sources = {frame.f_globals.get(key) for frame in frames for key in ("__file__", "__name__")}
    if sources.intersection(get_loaded_plugins()):
        return False
    if isinstance(error, OSError | RunError):
        return True
    return isinstance(error, ValueError) and _is_raised_by_validation(error)


def _is_raised_by_validation(error: BaseException) -> bool:
    """Whether `error` and its causes come from `raise` statements in our packages, and not from an operation."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    return (
        entry is not None
        and entry.tb_frame.f_globals.get("__name__", "").startswith(("flappy_gym.", "flappy_agents."))
        and entry.tb_frame.f_code.co_code[entry.tb_lasti] == opcode.opmap["RAISE_VARARGS"]
        and (error.__cause__ is None or _is_raised_by_validation(error.__cause__))
    )


def format_error(error: BaseException) -> str:
    """Return the error's message as one line that is never empty."""
    fallback = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    return " ".join(str(error).splitlines()) or fallback


def require_finite(*values: float, update: int) -> None:
    """Raise `DivergedError` unless all `values`, such as losses or weight norms, are finite."""
    if not all(map(math.isfinite, values)):
        raise DivergedError(f"the network contains NaN or Inf at update {update}")
