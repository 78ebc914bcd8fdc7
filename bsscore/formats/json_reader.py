"""Parsing and schema validation of the JSON files that users may edit: scene.json and run.json.

Each format has a JSON Schema beside this module. A property's `description` completes the error message
"... must be", and `readOnly` marks the keys that only bsscore writes.
"""

import difflib
import json
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
lazy import jsonschema  # slow to import, and most commands read no JSON

from bsscore.audio import translate_read_errors
from bsscore.util.arrays import Real
from bsscore.util.errors import InputError
from bsscore.util.text import to_single_line

MAX_TEXT_BYTES = 1_000_000
MAX_QUOTED_CHARACTERS = 40


def read_small_file(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> bytes:
    """Return the content of a settings or geometry file.

    Raises InputError if `path` is unreadable or larger than `max_bytes`.
    """
    with translate_read_errors(path), path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(
            f"{to_single_line(path.name)} is over {max_bytes / 1e6:g} MB, too large for a file of this kind. "
            "Check the path."
        )
    return data


@dataclass(frozen=True)
class JsonObject:
    """A JSON object whose values are validated against `schema` on access. A null counts as a missing key.

    name: the file name, for error messages.
    """

    name: str
    values: dict[str, Any]
    schema: dict[str, Any]

    @classmethod
    def read_file(cls, path: Path, schema_name: str, newest_version: int) -> Self:
        """Parse `path` as the format that `schema_name`.schema.json describes.

        Raises InputError if the file is not one JSON object, has a duplicate or misspelt key, or has a
        format_version above `newest_version`.
        """
        name, data = to_single_line(path.name), read_small_file(path)
        try:
            values = json.loads(data, object_pairs_hook=_build_unique_dict)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{name} is not valid JSON ({error}). Correct it, and save it as UTF-8."
            ) from error
        if not isinstance(values, dict):
            raise InputError(f"{name} must contain one JSON object. Put its keys between {{ and }}.")
        schema = json.loads(Path(__file__).with_name(f"{schema_name}.schema.json").read_bytes())
        record = cls(name, values, schema)
        version = record.get_optional("format_version", int) or 1
        if version > newest_version:
            raise InputError(f"{name} has format version {version}, from a newer bsscore. Upgrade bsscore.")
        record._reject_misspelt_keys()
        return record

    def get_optional[T](self, key: str, kind: Callable[[Any], T]) -> T | None:
        """Return the value of `key` converted to `kind`, or None if it is missing.

        Raises InputError if the value violates the schema.
        """
        value = self._get_valid_value(key)
        return None if value is None else kind(value)

    def get_required[T](self, key: str, kind: Callable[[Any], T]) -> T:
        """Like `optional`, but a missing key raises InputError."""
        value = self.get_optional(key, kind)
        if value is None:
            raise InputError(f"{self.name} lacks {key!r}. Add it, or check that this is the right file.")
        return value

    def get_list[T](self, key: str, kind: Callable[[Any], T]) -> list[T]:
        """Like `optional`, for an array whose items are converted to `kind`. Empty if `key` is missing."""
        return [kind(item) for item in self.get_optional(key, list) or []]

    def get_positions(self, key: str) -> Real | None:
        """Like `optional`, for rows of [x, y] or [x, y, z]. Returns shape (n_mics, 3); z defaults to 0."""
        rows = self.get_list(key, list)
        return np.array([[*row, 0][:3] for row in rows], dtype=float) if rows else None

    def get_object(self, key: str) -> JsonObject:
        """Like `optional`, for a nested object with properties of its own. Empty if `key` is missing."""
        schema = self.schema["properties"][key]
        values = self.values.get(key)
        if not isinstance(values, dict):  # the nested values are validated when they are accessed
            self._get_valid_value(key)
        return JsonObject(self.name, values or {}, schema)

    def _get_valid_value(self, key: str) -> Any:
        value, schema = self.values.get(key), self.schema["properties"][key]
        format_checker = jsonschema.FormatChecker(())
        format_checker.checks("finite")(_is_finite)
        validator = jsonschema.Draft202012Validator(schema, format_checker=format_checker)
        try:
            if value is None or (error := next(validator.iter_errors(value), None)) is None:
                return value
            location = key + "".join(f"[{index}]" for index in error.path)
            actual = to_single_line(json.dumps(error.instance, ensure_ascii=False))
        except RecursionError:
            location, actual = key, "nested too deeply"
        if len(actual) > MAX_QUOTED_CHARACTERS:
            actual = actual[:MAX_QUOTED_CHARACTERS] + "..."
        raise InputError(f"In {self.name}, {key!r} must be {schema['description']}; {location} is {actual}.")

    def _reject_misspelt_keys(self) -> None:
        """A near miss of a missing key would be ignored silently. All other unknown keys are allowed."""
        properties = self.schema["properties"]
        missing = [key for key in properties if key not in self.values and "readOnly" not in properties[key]]
        for key in sorted(self.values.keys() - properties.keys()):
            if matches := difflib.get_close_matches(key.lower(), missing, n=1, cutoff=0.75):
                raise InputError(f"{self.name} has the unknown key {key!r}. Rename it to {matches[0]!r}.")


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def _is_finite(value: object) -> bool:
    """Python's parser accepts NaN, Infinity and integers beyond the range of a float."""
    return not isinstance(value, int | float) or abs(value) < sys.float_info.max
