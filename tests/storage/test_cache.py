import os
import subprocess
import sys

import pytest

from cropsweep import cache
from cropsweep.datasets.sources import local_source
from cropsweep.errors import InputError
from cropsweep.storage import Location, cache_folder
from cropsweep.threads import in_parallel

HOLD = """
import sys
from cropsweep import cache, storage
cache.hold(storage.cache_folder("packs") / "a")
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Fetches 1 kB files into a cache with room for three."""
    monkeypatch.setenv("CROPSWEEP_CACHE_GB", "3.5e-6")
    clock = iter(range(1, 1000))

    def fetch(names):
        for name in names:
            (tmp_path / name).write_bytes(bytes(1000))
            with cache.holding():
                copy = cache.fetched(Location.of(tmp_path / name), "packs")
            os.utime(cache._stamp(copy), (now := next(clock), now))  # the system's clock is too coarse
        return "".join(sorted(path.name for path in cache_folder("packs").glob("?")))

    return fetch


def test_the_least_recently_used_goes_first_and_code_stays(fetch):
    (cache_folder("code") / "model.py").write_bytes(bytes(5000))
    assert fetch("abcad") == "acd"
    assert (cache_folder("code") / "model.py").exists()


def test_what_another_process_uses_stays_until_it_dies(fetch):
    with subprocess.Popen(
        [sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as user:
        user.stdout.readline()
        assert fetch("abcde") == "ade"
        user.kill()
    assert fetch("f") == "def"


def test_a_mirror_stays_while_in_use_and_comes_back_afterwards(s3_bucket, monkeypatch):
    monkeypatch.setenv("CROPSWEEP_CACHE_GB", "0")
    (Location.of(s3_bucket) / "a/1.jpg").write_bytes(b"x")
    for _ in range(2):
        with cache.holding():
            mirror = local_source(s3_bucket)
            cache.trim()
            assert (mirror / "a/1.jpg").read_bytes() == b"x"
        cache.trim()
        assert not mirror.exists()


def test_many_users_at_once_fetch_a_file_once(tmp_path, monkeypatch):
    (tmp_path / "pack").write_bytes(content := os.urandom(1 << 20))
    fetches, download = [], Location.download
    monkeypatch.setattr(Location, "download", lambda *given: fetches.append(download(*given)))

    def use(_):
        with cache.holding():
            return cache.fetched(Location.of(tmp_path / "pack"), "packs").read_bytes()

    assert in_parallel(use, range(8)) == [content] * 8
    assert len(fetches) == 1


@pytest.mark.parametrize("limit", ["50GB", "-1", "nan"])
def test_a_limit_that_is_no_number_is_explained(limit, monkeypatch):
    monkeypatch.setenv("CROPSWEEP_CACHE_GB", limit)
    with pytest.raises(InputError, match="number of gigabytes"):
        cache.trim()
