import gc
import os
import secrets
import shutil
import sys
from pathlib import Path

import pytest
from seaweed import S3Server

from cropsweep import cli
from cropsweep.cluster.crews import Crews

gc.set_threshold(*gc.get_threshold()[:2], 1000)  # as the command line does


@pytest.fixture(scope="session", autouse=True)
def no_early_ray():
    """Most tests carry out their trials in this process, and would start a Ray for nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Crews, "hire_early", lambda *_: None)
        yield


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CROPSWEEP_CACHE", str(folder))
    return folder


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process and in `tmp_path`: its status, output and complaints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["cropsweep", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture(scope="session")
def real_data():
    """The folder of public images; see docs/contributing.md."""
    if not (folder := os.environ.get("CROPSWEEP_TEST_DATA")):
        pytest.skip("CROPSWEEP_TEST_DATA is not set")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def s3_process(tmp_path_factory):
    """A real S3 server (SeaweedFS) on loopback, which a test may take away for a while."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on PATH")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="session")
def s3_server(s3_process):
    """The variables that reach the S3 server."""
    return s3_process.variables


@pytest.fixture
def s3_bucket(s3_server, monkeypatch):
    """The URI of a new, empty bucket."""
    import boto3

    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    bucket = f"test-{secrets.token_hex(4)}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}"
