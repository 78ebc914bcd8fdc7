"""The method registry: the built-in methods, and the plug-ins in the files that $BSSCORE_METHODS lists."""

import os
import re
import runpy
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from threading import RLock
from typing import Any

from bsscore.methods.declaration import Method, Setting, Settings, format_suggestion
from bsscore.methods.registry import BUILT_IN_METHODS
from bsscore.util.errors import InputError

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Method",
    "Setting",
    "find_method",
    "format_method",
    "get_plugin_paths",
    "load_plugin",
    "load_plugins",
    "parse_method",
]

DEFAULT_METHOD = "auto"

_methods = {method.name: method for method in BUILT_IN_METHODS}
_loaded_paths: set[Path] = set()  # includes the file that is running, so that it may look methods up
_plugin_lock = RLock()


class MethodRegistry(MutableMapping[str, Method]):
    """Methods by name. Every access calls `load_plugins` first, so that importing runs no plug-in."""

    def _load_methods(self) -> dict[str, Method]:
        load_plugins()
        return _methods

    def __getitem__(self, name: str) -> Method:
        return self._load_methods()[name]

    def __setitem__(self, name: str, method: Method) -> None:
        self._load_methods()[name] = method

    def __delitem__(self, name: str) -> None:
        del self._load_methods()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._load_methods()))  # a copy, since another thread may add a plug-in

    def __len__(self) -> int:
        return len(self._load_methods())

    def __repr__(self) -> str:
        return repr(self._load_methods())


METHODS = MethodRegistry()


def find_method(name: str) -> Method:
    """Return the method called `name`. Raises InputError, with the closest name, if there is none."""
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"There is no method {name!r}. {format_suggestion(name, list(METHODS))}")
    return METHODS[name]


def parse_method(text: str) -> tuple[str, Settings]:
    """Parse `name:setting=value,...` into the method's name and the settings given, validated.

    Raises InputError if the syntax, the method or a setting is invalid.

    >>> parse_method("sr-swiva:spatial_weight=1,n_states=3")
    ('sr-swiva', {'spatial_weight': 1.0, 'n_states': 3})
    """
    name, _, assignments = text.partition(":")
    method = find_method(name.strip().lower())
    given: Settings = {}
    for item in assignments.split(",") if assignments.strip() else ():
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f"Cannot read {item!r} in {text!r}. Write name:setting=value,setting=0.5.")
        if key in given:
            raise InputError(f"{key} is given twice in {text!r}. Keep one.")
        given[key] = value
    values = method.resolve_settings(given)
    return method.name, {key: values[key] for key in given}


def format_method(name: str, settings: Mapping[str, Any]) -> str:
    """Return the text that `parse_method` parses. Settings whose value is None are omitted."""
    items = [f"{key}={str(value).removesuffix('.0')}" for key, value in settings.items() if value is not None]
    return f"{name}:{','.join(items)}" if items else name


def get_plugin_paths() -> list[Path]:
    """Return the files that $BSSCORE_METHODS lists, separated by `os.pathsep`."""
    return [Path(part) for part in os.environ.get("BSSCORE_METHODS", "").split(os.pathsep) if part]


def load_plugins() -> None:
    """Load each file of $BSSCORE_METHODS that is not loaded yet. Idempotent, thread-safe and re-entrant.

    Raises InputError as `load_plugin` does, at every call until the file loads.
    """
    with _plugin_lock:
        for path in get_plugin_paths():
            if path in _loaded_paths:
                continue
            _loaded_paths.add(path)
            try:
                _methods.update(_run_plugin(path))
            except BaseException:
                _loaded_paths.remove(path)
                raise


def load_plugin(path: Path) -> None:
    """Run the Python file at `path`, and register each `Method` that it defines at top level.

    A plug-in method of the same name is replaced.
    Raises InputError if the file fails, defines no method, or uses an invalid or built-in name.
    """
    METHODS.update(_run_plugin(path))


def _run_plugin(path: Path) -> dict[str, Method]:
    try:
        namespace = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(
            f"The plug-in file {path} failed: {error!r}. Fix it, or unset BSSCORE_METHODS."
        ) from error
    methods = {
        value.name: value
        for value in namespace.values()
        if isinstance(value, Method) and value not in BUILT_IN_METHODS
    }
    if not methods:
        raise InputError(f"{path} defines no Method. Assign one to a variable, as docs/extending.md shows.")
    for name in methods:
        if not re.fullmatch(r"[a-z0-9_-]+", name) or name in (method.name for method in BUILT_IN_METHODS):
            raise InputError(f"{path} names a method {name!r}. Use a new name of a-z, 0-9, - and _.")
    return methods
