"""Resolves a name, a path or a model to an `Actor`. torch is imported only for a torch model."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flappy_agents.config.base import Config, parse_game_name
from flappy_agents.errors import RunError
from flappy_agents.inference.actors import ScriptedActor, get_game_name
from flappy_agents.inference.paths import ONNX_SUFFIX, PRETRAINED, require_latest, resolve_checkpoint_path
from flappy_agents.storage.directory import RunDirectory
from flappy_gym.heuristics import get_heuristic_names

if TYPE_CHECKING:
    from flappy_agents.inference.agent import Agent
    from flappy_agents.inference.onnx_agent import OnnxAgent


def load(agent: str | Path, checkpoint: str = "latest", device: str = "cpu") -> Agent | OnnxAgent:
    """Load a trained agent. It never unpickles. Without torch, a bundled PPO agent loads from its ONNX export.

    Args:
        agent: A run directory, a checkpoint file, an ONNX file, or a bundled agent's name.
        checkpoint: A run's "latest", "best", "worst", "initial" or "step-N" weights.
        device: "cpu", "cuda" or "auto". An ONNX file runs on the CPU.

    Raises:
        RunError: The agent is missing or corrupt, or needs a plugin that is not loaded.
    """
    path = resolve_checkpoint_path(agent, checkpoint)
    if path.suffix.lower() != ONNX_SUFFIX:
        try:
            from flappy_agents.inference.agent import load_checkpoint
        except ModuleNotFoundError:
            if path not in PRETRAINED.values() or not (path := path.with_suffix(ONNX_SUFFIX)).exists():
                raise
        else:
            return load_checkpoint(path, device)
    if device not in ("cpu", "auto"):
        raise RunError(f"device must be cpu or auto for {path.name}, not {device!r}")
    from flappy_agents.inference.onnx_agent import OnnxAgent

    return OnnxAgent(path)


def resolve_actor(
    agent: Any,
    *,
    checkpoint: str = "latest",
    env_id: str | None = None,
    game: str | None = None,
    allow_pickle: bool = False,
    **env_kwargs: Any,
) -> Any:
    """Return an `Actor`, which for a model is an `Agent` or an `OnnxAgent`.

    Args:
        agent: A run directory, a checkpoint or ONNX file, a bundled agent, a heuristic's name or "random"; an SB3
            zip; an `Actor`; or anything with SB3's `predict`. A run directory has precedence over a name.
        checkpoint: Which weights of a run directory.
        env_id: The env of a model that does not store one.
        game: The game of a heuristic. For any other agent it must be the agent's own.
        allow_pickle: Open an SB3 zip, which runs the code in it.
        **env_kwargs: Overrides of the agent's env kwargs.
    """
    if env_id is not None:
        env_id = env_id.removeprefix("flappy_gym:")
        if game not in (None, own_game := get_game_name(env_id)) and parse_game_name(game or "") != own_game:
            raise RunError(f"{env_id} is not an id of {game}")
        game = own_game
    game = game and parse_game_name(game)
    actor = copy.copy(_open_agent(agent, checkpoint, game or Config.game, allow_pickle))
    name = agent if isinstance(agent, str | Path) else "the agent"
    if env_id and (not actor.env_id or isinstance(actor, ScriptedActor)):
        actor.env_id = env_id
    if env_id not in (None, actor.env_id) or (game and actor.env_id and get_game_name(actor.env_id) != game):
        raise RunError(f"{name} plays {actor.env_id}, not {env_id or game}")
    actor.env_kwargs = actor.env_kwargs | env_kwargs
    return actor


def _open_agent(agent: Any, checkpoint: str, game: str, allow_pickle: bool) -> Any:
    is_name = isinstance(agent, str | Path)
    if not (is_name and RunDirectory(agent).exists()):
        require_latest(agent, checkpoint)
        if hasattr(agent, "make_action_fn"):
            return agent
        if is_name and agent in ("random", *get_heuristic_names()):
            return ScriptedActor(agent, game)
    is_zip = is_name and allow_pickle and Path(agent).suffix.lower() == ".zip" and Path(agent).is_file()
    if is_name and not is_zip:
        return load(agent, checkpoint)
    from flappy_agents.inference.agent import ENV_ATTRIBUTE, Agent, load_sb3_zip

    if is_zip:
        return load_sb3_zip(Path(agent))
    if not callable(getattr(agent, "predict", None)):
        raise TypeError(f"agent must be a name, a path, or an object with SB3's predict, not {agent!r}")
    return Agent(agent, **getattr(agent, ENV_ATTRIBUTE, {}))
