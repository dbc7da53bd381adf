"""The errors that the command line reports in one line."""

import math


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


def format_error(error: BaseException) -> str:
    """Return the error's message as one line that is never empty."""
    fallback = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    return " ".join(str(error).splitlines()) or fallback


def require_finite(*values: float, update: int) -> None:
    """Raise `DivergedError` unless all `values`, such as losses or weight norms, are finite."""
    if not all(map(math.isfinite, values)):
        raise DivergedError(f"the network contains NaN or Inf at update {update}")
