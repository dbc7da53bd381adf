"""The runs of a sweep, and their directory names."""

import dataclasses
import itertools
import math
import ntpath
import os
import re
import signal
import traceback
import urllib.parse
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flappy_agents.config.base import Config, apply_overrides
from flappy_agents.config.registry import validate_config
from flappy_agents.errors import RunError, format_error, is_user_error
from flappy_agents.fields import format_value, validate_fields
from flappy_agents.plugins import load_plugin
from flappy_agents.storage.directory import RunDirectory

MAX_JOBS = 10_000
MAX_NAME_BYTES = 80  # a run's own files take up to 90 more of the 260 characters that Windows allows in a path


@dataclass(frozen=True, eq=False)
class Job:
    """One run of a sweep.

    Attributes:
        config: The run's settings.
        output_directory: The run directory.
    """

    config: Config
    output_directory: Path

    def run(self, stop_signals: Sequence[signal.Signals] = ()) -> None:
        """Start or resume the run in a worker process. It also saves and stops on any of `stop_signals`."""
        from flappy_agents.training.trainer import raise_malloc_threshold, train

        raise_malloc_threshold()
        train(self.config, self.output_directory, resume=True, stop_signals=stop_signals)

    def is_finished(self) -> bool:
        """Return whether the directory holds a finished run of this config."""
        directory = RunDirectory(self.output_directory)
        try:
            return directory.is_finished() and not self.config.get_differences(directory.read_config())
        except RunError:
            return False  # `run` reports the cause

    def get_progress(self) -> float:
        """Return the fraction of the run that its logs record, from 0 to 1."""
        return self.config.compute_progress(*RunDirectory(self.output_directory).read_progress())


def run_job(plugins: Sequence[str], load_job: Callable[[], Job], *stop_signals: signal.Signals) -> str | None:
    """Import `plugins`, which may define the config's class, then load and run a job. Return its error message."""
    try:
        for plugin in plugins:
            load_plugin(plugin)
        load_job().run(stop_signals)
    except Exception as error:
        if is_user_error(error):
            return format_error(error)
        traceback.print_exc()
        return f"{type(error).__name__}: {format_error(error)}"
    return None


def create_jobs(
    bases: Mapping[str, Config],
    vary: Mapping[str, Sequence[object]],
    seeds: Sequence[int],
    output_directory: str | Path,
    overrides: Mapping[str, object] | None = None,
) -> list[Job]:
    """Create and validate a job for each base config, combination of varied values, and seed.

    Args:
        bases: Configs, by the name with which their directories begin.
        vary: The values of each varied setting. A value has the effect of the same entry in `overrides`.
        seeds: The seeds of every configuration.
        output_directory: Each run goes to `NAME,SETTING=VALUE/seed-N` in it. A name that is long, or invalid on
            Windows, is shortened and ends in `~CHECKSUM`.
        overrides: Settings for all runs, as `apply_overrides` takes them.

    Returns:
        The jobs, without duplicates.

    Raises:
        RunError: If a setting is invalid, given twice or without effect in every run, or if there are more than
            10,000 runs.
    """
    overrides = dict(overrides or {})
    if "seed" in vary or "seed" in overrides:
        raise RunError("seed cannot be set or varied: pass seeds", cli_hint="--seeds")
    if repeated := sorted(vary.keys() & overrides.keys()):
        raise RunError(f"{repeated[0]} is both set and varied")
    if (job_count := len(bases) * math.prod(map(len, vary.values())) * len(seeds)) > MAX_JOBS:
        raise RunError(f"a sweep can have at most {MAX_JOBS:,} runs, not {job_count:,}")
    jobs: dict[tuple[str, str, int], Job] = {}
    names = DirectoryNames(Path(output_directory))
    unused_settings = dict.fromkeys([*overrides, *vary], "")
    for (base_name, base), values in itertools.product(bases.items(), itertools.product(*vary.values())):
        settings = overrides | dict(zip(vary, values, strict=True))
        # A setting that this combination disables is left out, as `influence` is for a baseline with no heuristic.
        inactive = dataclasses.replace(base, **validate_fields(type(base), settings)).get_inactive_settings()
        settings = {key: value for key, value in settings.items() if key not in inactive}
        unused_settings = {key: inactive[key] for key in unused_settings if key in inactive}
        config = validate_config(apply_overrides(base, settings))
        name = names.select_name(base_name, {key: getattr(config, key) for key in vary if key in settings})
        active_settings = repr(config.get_active_settings())
        for seed in seeds:
            job = Job(config.replace(seed=seed), Path(output_directory, name, f"seed-{seed}"))
            jobs.setdefault((base_name, active_settings, seed), job)
    if jobs and unused_settings:
        raise RunError("; ".join(f"{key} has no effect {reason}" for key, reason in unused_settings.items()))
    return list(jobs.values())


class DirectoryNames:
    """Names a sweep's configurations, so that their directories are valid and distinct on every platform."""

    def __init__(self, sweep_directory: Path) -> None:
        self._names = {path.name for path in sweep_directory.glob("*/")}
        self._casefolded_names = set(map(str.casefold, self._names))

    def select_name(self, base_name: str, settings: Mapping[str, object]) -> str:
        """Return the full name if its directory exists or it is portable, and otherwise a shortened one."""
        name = _format_full_name(base_name, settings)
        safe_name = re.sub(r'[\x00-\x1f"*/:<>?\\|]|\.$', "_", name)
        safe_name = f"_{safe_name}" if ntpath.isreserved(safe_name) else safe_name
        prefix = os.fsencode(safe_name)[: MAX_NAME_BYTES - 9].decode(errors="ignore")
        short_name = f"{prefix}~{zlib.crc32(os.fsencode(name)):08x}"
        is_portable = name == safe_name and len(os.fsencode(name)) <= MAX_NAME_BYTES
        is_taken = short_name in self._names or name.casefold() in self._casefolded_names
        if name not in self._names and (is_taken or not is_portable):
            name = short_name
        self._names.add(name)
        self._casefolded_names.add(name.casefold())
        return name


def _format_full_name(base_name: str, settings: Mapping[str, object]) -> str:
    texts = {}
    for key, value in settings.items():
        separator = "" if isinstance(value, str) else "x"
        texts[key] = urllib.parse.quote(format_value(value).replace(" ", separator), safe="(),=")
    if len(f"{base_name}{''.join(f',{key}={text}' for key, text in texts.items())}".encode()) > 255:
        texts |= {k: f"{text[:15]}~{zlib.crc32(text.encode()):08x}" for k, text in texts.items() if len(text) > 24}
    return ",".join([base_name, *(f"{key}={text}" for key, text in texts.items())])
