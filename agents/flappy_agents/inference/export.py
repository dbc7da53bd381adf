"""Files for sharing an agent, and reading the policy of an SB3 zip."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule

from flappy_agents.config.registry import create_adapter
from flappy_agents.errors import RunError
from flappy_agents.inference.lineage import METADATA_KEY, get_training_courses
from flappy_agents.inference.paths import PRETRAINED
from flappy_agents.sb3.serializer import get_policy_weights
from flappy_agents.sb3.vec_env import make_vec_env
from flappy_agents.storage.atomic import atomic_write
from flappy_agents.storage.checkpoint import SUFFIX, Checkpoint

# The attribute in which an exported SB3 model stores its env, as JSON values.
ENV_ATTRIBUTE = "flappy_gym_env"


def export_checkpoint(checkpoint: Checkpoint, policy: Any, path: Path) -> None:
    """Write `policy`'s weights as a checkpoint, or as a zip for SB3's own `load`, according to `path`'s suffix."""
    config, courses = checkpoint.config, {METADATA_KEY: get_training_courses(checkpoint).sets}
    if path.suffix == SUFFIX:
        if config.start_from not in PRETRAINED:
            config = dataclasses.replace(config, start_from=None)
        Checkpoint(config, {"policy": get_policy_weights(policy)}, courses).write(path)
    elif path.suffix == ".zip":
        kwargs = {name: value for name, value in config.env_kwargs.items() if name != "course"}
        with torch.random.fork_rng([]):
            model = create_adapter(config).create_stock_model(policy, make_vec_env(config.env_id, **kwargs))
        setattr(model, ENV_ATTRIBUTE, {"env_id": config.env_id, "env_kwargs": kwargs} | courses)
        with atomic_write(path) as temporary_path:
            model.save(temporary_path)
    else:
        raise RunError(f"cannot export to {path.name}: use {SUFFIX} or .zip")


def read_sb3_policy(path: Path) -> tuple[Any, dict[str, Any]]:
    """Unpickle the policy of any SB3 algorithm's zip. Returns it with its `ENV_ATTRIBUTE`, which may be empty."""
    try:
        data: Any
        parameters: Any
        data, parameters, _ = load_from_zip_file(path, device="cpu")
        spaces = data["observation_space"], data["action_space"]
        policy = data["policy_class"](*spaces, ConstantSchedule(0), **data["policy_kwargs"])
        missing_keys, unexpected_keys = policy.load_state_dict(parameters["policy"], strict=False)
        # REINFORCE builds no critic, and selecting actions needs none.
        if keys := unexpected_keys + [key for key in missing_keys if "critic" not in key and "value" not in key]:
            raise KeyError(keys[0])
    except (KeyError, TypeError, ValueError, RuntimeError, ImportError) as error:
        raise RunError(f"cannot load {path} as an SB3 model: {error!r}") from None
    return policy, data.get(ENV_ATTRIBUTE, {})
