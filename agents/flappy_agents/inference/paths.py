"""Resolves an agent's name or path to its checkpoint file."""

from pathlib import Path

from flappy_agents.errors import RunError
from flappy_agents.storage.checkpoint import SUFFIX
from flappy_agents.storage.directory import RunDirectory

ONNX_SUFFIX = ".onnx"
PRETRAINED = {path.stem: path for path in sorted((Path(__file__).parent / "pretrained").glob(f"*{SUFFIX}"))}


def resolve_checkpoint_path(agent: str | Path, checkpoint: str = "latest") -> Path:
    """Return the checkpoint of a run directory, a bundled agent or a file. A run directory has precedence."""
    run = RunDirectory(agent)
    if run.exists():
        run.read_config()  # a newer format may keep its checkpoints elsewhere
        if not (path := run.get_checkpoint_path(checkpoint)).exists():
            kept = ", ".join(f"step-{steps}" for steps in run.get_kept_steps())
            raise RunError(f"{run.path} has no {checkpoint} checkpoint{f', but has {kept}' if kept else ' yet'}")
        return path
    path = PRETRAINED.get(str(agent), run.path)
    if not path.is_file():
        raise RunError(f"{agent} is not a run directory, a checkpoint or a bundled agent ({', '.join(PRETRAINED)})")
    if path.suffix.lower() == ".zip":
        message = f"{agent} is an SB3 zip, and opening one runs its pickled code, which needs allow_pickle=True"
        raise RunError(message, cli_hint="if you trust it, eval and watch take --allow-pickle")
    require_latest(agent, checkpoint)
    return path


def require_latest(agent: object, checkpoint: str) -> None:
    """Reject a choice of checkpoint for anything but a run directory."""
    if checkpoint != "latest":
        raise RunError(f"only a run directory has a {checkpoint!r} checkpoint, not {agent}")
