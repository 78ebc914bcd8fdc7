import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bsscore import InputError
from bsscore.demos import estimate_demo_bytes, read_demo
from bsscore.demos.store import DemoStore
from tests.support.demos import assert_fields_equal, make_example_demo

DEMO = make_example_demo()


@pytest.fixture
def store(tmp_path):
    return DemoStore(tmp_path / "demos", 10**9)


def save_in_subprocess(store, setup_code):
    script = f"""
import os, pathlib, resource, signal
from bsscore.demos.store import DemoStore
from tests.support.demos import make_example_demo
{setup_code}
store = DemoStore(pathlib.Path({str(store.directory)!r}), 10**9)
store.save(make_example_demo(), owner_secret="b", listed=True)
"""
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, "-B", "-c", script], cwd=root, capture_output=True, text=True)


def test_demos_persist_across_store_instances(store):
    first, second = (
        store.save(DEMO, owner_secret="a", listed=True),
        store.save(DEMO, owner_secret="a", listed=False),
    )
    reopened_store = DemoStore(store.directory, store.quota_bytes)
    assert reopened_store.list_metadata() == [second, first] and first.id != second.id
    assert (first.listed, second.listed) == (True, False)
    assert_fields_equal(read_demo(reopened_store.get_path(first.id)), DEMO)


def test_deletion_requires_the_key_of_that_demo(store):
    metadata, other = (store.save(DEMO, owner_secret="secret", listed=True) for _ in range(2))
    assert metadata.derive_key("someone else") is None
    for invalid_value in "", metadata.id, metadata.key_hash, other.derive_key("secret"):
        with pytest.raises(InputError, match="key"):
            store.delete(metadata.id, invalid_value)
    store.delete(metadata.id, f" {metadata.derive_key('secret')}\n")
    assert [path.name for path in store.directory.iterdir()] == [other.id]


def test_invalid_and_unknown_ids_are_rejected(store):
    metadata = store.save(DEMO, owner_secret="a", listed=False)
    for invalid_value in "", ".", metadata.id[:-1], f"../demos/{metadata.id}", f"{metadata.id}\n", "0" * 32:
        with pytest.raises(InputError, match="no such demo"):
            store.read_metadata(invalid_value)


def test_concurrent_saves_respect_the_quota(tmp_path):
    store = DemoStore(tmp_path, round(3.5 * estimate_demo_bytes(DEMO)))
    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(store.save, DEMO, owner_secret="a", listed=True) for _ in range(6)]
    assert sum("left for demos" in str(save.exception()) for save in futures) == 3
    assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= store.quota_bytes
    metadata = store.list_metadata()[0]
    store.delete(metadata.id, metadata.derive_key("a"))
    assert store.save(DEMO, owner_secret="a", listed=True) in store.list_metadata()


def test_a_failed_write_leaves_no_partial_demo(store):
    kept = store.save(DEMO, owner_secret="a", listed=True)
    process = save_in_subprocess(store, "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))")
    assert "InputError: The server could not store the demo" in process.stderr
    assert [path.name for path in store.directory.iterdir()] == [kept.id]
    assert_fields_equal(read_demo(store.get_path(kept.id)), DEMO)


def test_a_killed_save_is_not_listed_and_is_removed_later(store):
    kept = store.save(DEMO, owner_secret="a", listed=True)
    process = save_in_subprocess(store, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert process.returncode == -signal.SIGKILL
    assert store.list_metadata() == [kept]
    [staging_directory] = store.directory.glob(".*")
    for path in staging_directory, *staging_directory.iterdir():
        os.utime(path, (0, 0))
    store.save(DEMO, owner_secret="a", listed=True)
    assert not staging_directory.exists()
    assert_fields_equal(read_demo(store.get_path(kept.id)), DEMO)


def test_listing_skips_corrupt_metadata(store):
    damaged, kept = (store.save(DEMO, owner_secret="a", listed=True) for _ in range(2))
    (store.directory / damaged.id / "card.json").write_text("{")
    assert store.list_metadata() == [kept]
