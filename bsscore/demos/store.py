"""A server's saved demos: one directory each, created and deleted by an atomic rename.

ID/demo.bssdemo   the demo file, as downloaded
ID/card.json      the metadata that the Demos page shows, and a hash of the deletion key
"""

import hashlib
import hmac
import json
import logging
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from bsscore.demos.file import SUFFIX, Demo, estimate_demo_bytes, write_demo
from bsscore.util.errors import InputError
from bsscore.util.limits import MB

METADATA_VERSION = 1
# Stored key in card.json -> attribute. The keys are part of the format and never change.
_METADATA_KEYS = {
    "id": "id",
    "title": "title",
    "summary": "summary",
    "saved_at": "saved_at",
    "listed": "listed",
    "key_hash": "key_hash",
}
_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_STAGING_PREFIX = ".unfinished-"
_STAGING_TIMEOUT_S = 600  # until then, another server on the same directory may be writing it
_write_lock = threading.Lock()  # concurrent saves could each fit the quota, but exceed it together


@dataclass(frozen=True)
class DemoMetadata:
    """The metadata of a stored demo. `listed` is False for a demo that only its link opens."""

    id: str
    title: str
    summary: str
    saved_at: float  # Unix time
    listed: bool
    key_hash: str

    def derive_key(self, owner_secret: str) -> str | None:
        """Return the deletion key, or None if the demo was not saved with `owner_secret`."""
        key = _derive_deletion_key(owner_secret, self.id)
        return key if self.accepts_key(key) else None

    def accepts_key(self, key: str) -> bool:
        """Return whether `key` is this demo's deletion key, compared in constant time."""
        return hmac.compare_digest(_hash_key(key), self.key_hash)


@dataclass(frozen=True)
class DemoStore:
    """The demos stored in `directory`, whose total size is limited to `quota_bytes`."""

    directory: Path
    quota_bytes: int

    def save(self, demo: Demo, *, owner_secret: str, listed: bool) -> DemoMetadata:
        """Store `demo` atomically under a random ID, and return its metadata.

        owner_secret: known only to the owner; the deletion key is derived from it.
        listed: whether the Demos page lists the demo.
        Raises InputError if the demo exceeds the remaining quota or cannot be written.
        """
        demo_id = secrets.token_hex(16)
        metadata = DemoMetadata(
            demo_id,
            demo.title,
            demo.summary,
            time.time(),
            listed,
            _hash_key(_derive_deletion_key(owner_secret, demo_id)),
        )
        staging_directory = self.directory / f"{_STAGING_PREFIX}{demo_id}"
        try:
            with _write_lock:
                self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._remove_stale_staging_directories()
                self._check_quota(estimate_demo_bytes(demo))
                staging_directory.mkdir(mode=0o700)
                with _create_synced_file(staging_directory / f"demo{SUFFIX}") as file:
                    write_demo(demo, file)
                stored = {key: getattr(metadata, attribute) for key, attribute in _METADATA_KEYS.items()}
                with _create_synced_file(staging_directory / "card.json") as file:
                    file.write(json.dumps({"format_version": METADATA_VERSION, "card": stored}).encode())
                staging_directory.rename(self.directory / demo_id)
        except OSError as error:
            raise InputError(
                f"The server could not store the demo ({error.strerror}). Download it, or tell the host."
            ) from error
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        return metadata

    def read_metadata(self, demo_id: str) -> DemoMetadata:
        """Return the metadata of `demo_id`. Raises InputError if it is unknown or card.json is corrupt."""
        path = self._get_demo_directory(demo_id) / "card.json"
        try:
            stored = json.loads(path.read_bytes())["card"]
            return DemoMetadata(**{attribute: stored[key] for key, attribute in _METADATA_KEYS.items()})
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise InputError("This demo is damaged on the server. Ask its owner to save it again.") from error

    def list_metadata(self) -> list[DemoMetadata]:
        """Return the metadata of every readable demo, listed or not, newest first."""
        all_metadata = []
        for demo_directory in self.directory.glob("[0-9a-f]*"):
            try:
                all_metadata.append(self.read_metadata(demo_directory.name))
            except InputError:
                logging.getLogger(__name__).warning("%s is not a readable demo", demo_directory)
        return sorted(all_metadata, key=lambda metadata: -metadata.saved_at)

    def get_path(self, demo_id: str) -> Path:
        """Return the path of the demo file of `demo_id`. Raises InputError if the ID is unknown."""
        return self._get_demo_directory(demo_id) / f"demo{SUFFIX}"

    def delete(self, demo_id: str, key: str) -> None:
        """Delete `demo_id`. Raises InputError if its metadata is unreadable or `key` is wrong."""
        with _write_lock:
            if not self.read_metadata(demo_id).accepts_key(key):
                raise InputError("That is not this demo's key. Its owner finds the key under Delete.")
            shutil.rmtree(
                self._get_demo_directory(demo_id).rename(self.directory / f"{_STAGING_PREFIX}{demo_id}")
            )

    def _get_demo_directory(self, demo_id: str) -> Path:
        if not (_ID_PATTERN.fullmatch(demo_id) and (self.directory / demo_id).is_dir()):
            raise InputError("There is no such demo. It may have been deleted, or its link truncated.")
        return self.directory / demo_id

    def _check_quota(self, n_bytes: int) -> None:
        free_bytes = max(
            0, self.quota_bytes - sum(path.stat().st_size for path in self.directory.glob("*/*"))
        )
        if n_bytes > free_bytes:
            raise InputError(
                f"This demo takes {n_bytes / MB:,.1f} MB, and {free_bytes / MB:,.1f} MB is left for demos. "
                "Delete one of yours, download this one instead, or ask the host to raise BSSCORE_DEMOS_MB."
            )

    def _remove_stale_staging_directories(self) -> None:
        for staging_directory in self.directory.glob(f"{_STAGING_PREFIX}*"):
            with suppress(FileNotFoundError):
                modified_at = max(
                    path.stat().st_mtime for path in [staging_directory, *staging_directory.iterdir()]
                )
                if time.time() - modified_at > _STAGING_TIMEOUT_S:
                    shutil.rmtree(staging_directory)


@contextmanager
def _create_synced_file(path: Path) -> Iterator[BinaryIO]:
    """Create the file `path` for writing, and fsync it when the block exits."""
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _derive_deletion_key(owner_secret: str, demo_id: str) -> str:
    return hmac.new(owner_secret.encode(), demo_id.encode(), "sha256").hexdigest()[:32]


def _hash_key(key: str) -> str:
    return hashlib.sha256(key.strip().encode()).hexdigest()
