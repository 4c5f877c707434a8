import os
import secrets
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from waiting import free_ports, is_listening, wait_until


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


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A real S3 server (SeaweedFS) on loopback. Yields the variables that reach it."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on PATH")
    folder = tmp_path_factory.mktemp("s3")
    ports = dict(zip(["master", "volume", "filer", "s3"], free_ports(4), strict=True))
    variables = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(12),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    options = shlex.split(
        "-ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.port.iceberg=0 -master.telemetry=false -dir=. "
        "-master.volumeSizeLimitMB=1024 -volume.max=100 -volume.preStopSeconds=0 "
        "-filer.localSocket=f.sock -s3.localSocket=s.sock"
    ) + [f"-{part}.port={port}" for part, port in ports.items()]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            ["weed", "server", *options], cwd=folder, env=os.environ | variables, stdout=log, stderr=log
        )
    try:
        wait_until(lambda: is_listening(ports["s3"]), "the S3 server")
        yield variables
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3_bucket(s3_server, monkeypatch):
    """The URI of a new, empty bucket."""
    import boto3

    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    bucket = f"test-{secrets.token_hex(4)}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}"
