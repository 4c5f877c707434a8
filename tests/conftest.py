import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CROPSWEEP_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def real_data():
    """The folder of public images; see docs/contributing.md."""
    if not (folder := os.environ.get("CROPSWEEP_TEST_DATA")):
        pytest.skip("CROPSWEEP_TEST_DATA is not set")
    return Path(folder).absolute()
