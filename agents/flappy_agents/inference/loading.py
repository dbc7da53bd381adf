"""Resolves a name, a path or a model to an `Actor`. torch is imported only for a model."""

import copy
from pathlib import Path
from typing import Any

from flappy_agents.config.base import Config, parse_game_name
from flappy_agents.errors import RunError
from flappy_agents.inference.actors import ScriptedActor, get_game_name
from flappy_agents.inference.paths import require_latest, resolve_checkpoint_path
from flappy_agents.storage.directory import RunDirectory
from flappy_gym.heuristics import get_heuristic_names


def resolve_actor(
    agent: Any,
    *,
    checkpoint: str = "latest",
    env_id: str | None = None,
    game: str | None = None,
    allow_pickle: bool = False,
    **env_kwargs: Any,
) -> Any:
    """Return an `Actor`, which for a model is an `Agent`.

    Args:
        agent: A run directory, a checkpoint file, a bundled agent, a heuristic's name or "random"; an SB3 zip; an
            `Actor`; or anything with SB3's `predict`. A run directory has precedence over a name.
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
    path = resolve_checkpoint_path(agent, checkpoint) if is_name and not is_zip else None
    from flappy_agents.inference.agent import ENV_ATTRIBUTE, Agent, load, load_sb3_zip  # imports torch, slowly

    if is_name:
        return load(path) if path else load_sb3_zip(Path(agent))
    if not callable(getattr(agent, "predict", None)):
        raise TypeError(f"agent must be a name, a path, or an object with SB3's predict, not {agent!r}")
    return Agent(agent, **getattr(agent, ENV_ATTRIBUTE, {}))
