"""A checkpoint is one safetensors file: arrays, and JSON with the config and metadata. It contains no code."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from flappy_agents.config.base import Config
from flappy_agents.errors import RunError, prefix_errors
from flappy_agents.storage.atomic import TIMEOUT_SECONDS, atomic_write
from flappy_agents.storage.migrations import migrate_metadata, parse_stored_config

SUFFIX = ".safetensors"
LOGS_KEY, COURSES_KEY = "journal", "training_courses"  # in the metadata

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    """The content of a checkpoint file.

    Attributes:
        config: The run's settings.
        arrays: Arrays by group: "policy", and in a resumable checkpoint "optimizer", "env" and others.
        metadata: JSON values, such as counters.
    """

    config: Config
    arrays: Mapping[str, Arrays]
    metadata: dict[str, Any]

    def write(self, path: Path, timeout: float = TIMEOUT_SECONDS) -> None:
        """Replace `path` atomically, and wait up to `timeout` seconds while another process holds it."""
        arrays: dict[str, Any] = {
            f"{group}/{name}": np.asarray(array, order="C")
            for group, members in self.arrays.items()
            for name, array in members.items()
        }
        checksums = {name: zlib.crc32(array) for name, array in arrays.items()}
        header = json.dumps({"config": self.config.to_dict(), "facts": self.metadata, "checksums": checksums})
        with atomic_write(path, timeout) as temporary_path:
            try:
                save_file(arrays, temporary_path, {"flappy-gym": f"{zlib.crc32(header.encode())} {header}"})
            except SafetensorError as error:
                raise OSError(f"cannot write {path}: {error}") from None

    @classmethod
    def read(cls, path: Path, only: str | None = None) -> Checkpoint:
        """Read and verify a checkpoint of any format version, or `only` one group of its arrays."""
        header, arrays = _read_file(path, only)
        with prefix_errors(path):
            config = parse_stored_config(header["config"])
        return cls(config, arrays, migrate_metadata(header, arrays, lambda path: _read_file(path, "")[0]))


def _read_file(path: Path, only: str | None) -> tuple[dict[str, Any], dict[str, Arrays]]:
    arrays: dict[str, Arrays] = {}
    try:
        with safe_open(path, "np") as file:
            checksum, text = (file.metadata() or {})["flappy-gym"].split(" ", 1)
            header = json.loads(_verify_checksum(text.encode(), int(checksum)))
            for key, checksum in header["checksums"].items():
                group, name = key.split("/", 1)
                if only in (None, group):
                    arrays.setdefault(group, {})[name] = _verify_checksum(file.get_tensor(key), checksum)
    except (SafetensorError, KeyError, ValueError) as error:
        raise RunError(f"{path} is corrupt, or is not a flappy-gym checkpoint ({error})") from None
    return header, arrays


def _verify_checksum(data: Any, checksum: int) -> Any:
    if zlib.crc32(data) != checksum:
        raise ValueError("a checksum does not match")
    return data
