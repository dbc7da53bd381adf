"""Imports the user's files and modules, which register games, heuristics, steps and algorithms."""

import importlib
import importlib.util
import sys
import zlib
from pathlib import Path

_loaded_plugins: list[str] = []


def load_plugin(plugin: str | Path) -> None:
    """Import a plugin once, in this process and in the workers of every later sweep.

    Args:
        plugin: The path of a `.py` file, or a module's name. The file's directory, or for a module the working
            directory, is appended to `sys.path`.

    Raises:
        ValueError: If the plugin does not exist, or if importing it raises an exception.
    """
    name, path = str(plugin), Path(plugin).resolve()
    is_file = name.endswith(".py")
    if not (path.is_file() if is_file else all(map(str.isidentifier, name.split(".")))):
        raise ValueError(f"plugin {name!r} is neither an existing .py file nor a module name")
    if (directory := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(directory)
    importlib.invalidate_caches()
    try:
        if is_file:
            _import_file(path)
        else:
            importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ValueError(f"plugin {name!r} is not an installed module: {error}") from None
        raise ValueError(f"plugin {name!r} failed: {type(error).__name__}: {error}") from error
    if (source := str(path) if is_file else name) not in _loaded_plugins:
        _loaded_plugins.append(source)


def get_loaded_plugins() -> tuple[str, ...]:
    """Return the absolute paths and module names that `load_plugin` has imported, in order."""
    return tuple(_loaded_plugins)


def _import_file(path: Path) -> None:
    main_file = getattr(sys.modules["__main__"], "__file__", None)
    if main_file and Path(main_file).resolve() == path:
        return  # a script that is its own plugin has already run
    name = path.stem
    existing = importlib.util.find_spec(name) if name.isidentifier() else None
    if not (existing and existing.origin and Path(existing.origin).resolve() == path):
        name = f"flappy_plugin_{zlib.crc32(bytes(path)):08x}"  # a file such as random.py must not shadow a module
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
