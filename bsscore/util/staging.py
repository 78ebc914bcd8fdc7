"""Hidden directories in which files are written before they are renamed into their destination."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

PREFIX = ".writing-"
_LOCK_SUFFIX = ".lock"
_UNLOCKED_CONTENT = re.compile(r"source_\d+(_all_mics)?\.wav|residual\.wav|filters\.npz|run\.json")


@contextmanager
def open_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, and remove it afterwards, with those that killed processes left.

    It has the default permissions: `tempfile`'s are owner-only, which renamed files keep on Windows.
    """
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_staging(parent)
    directory = parent / (PREFIX + secrets.token_hex(8))
    with ExitStack() as stack:
        stack.callback(_remove_staging, directory)
        with suppress(OSError):  # some network file systems have no locks
            stack.enter_context(locket.lock_file(f"{directory}{_LOCK_SUFFIX}"))
        directory.mkdir()
        yield directory


def remove_abandoned_staging(parent: Path) -> None:
    """Remove the staging directories in `parent` whose lock no running process holds."""
    for directory in {parent / path.name.removesuffix(_LOCK_SUFFIX) for path in parent.glob(f"{PREFIX}*")}:
        lock_path = Path(f"{directory}{_LOCK_SUFFIX}")
        with suppress(locket.LockError, OSError):
            # Release 0.1.0 took no lock. Any other directory without one is the user's.
            if lock_path.exists() or all(
                _UNLOCKED_CONTENT.fullmatch(path.name) for path in directory.iterdir()
            ):
                with locket.lock_file(lock_path, timeout=0):
                    pass
                _remove_staging(directory)


def _remove_staging(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        Path(f"{directory}{_LOCK_SUFFIX}").unlink()
