"""Location against a real S3 server: settings right and wrong, large files, and outages."""

import json
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest

from cropsweep import s3, s3_requests
from cropsweep.claims import check_out
from cropsweep.errors import InputError, Unavailable
from cropsweep.runs import Run
from cropsweep.storage import Location


@pytest.fixture
def bucket(s3_bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(s3_requests, "reached", set())
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return Location.of(s3_bucket)


@pytest.fixture
def dead_endpoint():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://user:hunter2@127.0.0.1:{closed.getsockname()[1]}"


def test_s3_and_disk_behave_alike(bucket, tmp_path):
    def observe(root):
        for name in ("a/叶 +%20?.jpg", "a/b/empty", "ab"):
            (root / name).write_bytes(b"" if "empty" in name else name.encode())
        (root / "log").append_bytes(b"1")
        (root / "log").append_bytes(b"2")
        (root / "ab").delete()
        (root / "ab").delete()
        (root / "a/b/empty").download(tmp_path / "copy")
        with pytest.raises(InputError, match="no such file"):
            (root / "absent").download(tmp_path / "copy")
        places = [root, *(root / name for name in ("a", "ab", "a/b/empty", "log", "lo"))]
        return [(p.exists(), p.size(), p.read_if_there()) for p in places], [
            [(entry.path, entry.size) for entry in place.files()] for place in (root, root / "a", root / "no")
        ]

    assert observe(bucket) == observe(Location.of(tmp_path / "disk"))


def test_a_large_file_moves_in_parts(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    (tmp_path / "large").write_bytes(content := os.urandom((10 << 20) + 7))
    (bucket / "large").upload(tmp_path / "large")
    stored = boto3.Session().client("s3").get_object(Bucket=bucket.name, Key="large")
    assert stored["ETag"].endswith('-3"') and stored["Body"].read() == content
    (bucket / "large").download(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == content


def test_a_profile_gives_the_endpoint_and_credentials_that_are_renewed(
    bucket, s3_server, monkeypatch, tmp_path
):
    def issue(key):
        # Minutes from their end, which is when a role's credentials are asked for again.
        end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 300))
        keys = {"AccessKeyId": key, "SecretAccessKey": s3_server["AWS_SECRET_ACCESS_KEY"]}
        (tmp_path / "keys").write_text(json.dumps({"Version": 1, "Expiration": end, **keys}))

    (tmp_path / "AWS_CONFIG_FILE").write_text(
        f"[profile lab]\nregion = eu-west-2\nendpoint_url = {s3_server['AWS_ENDPOINT_URL']}\n"
        f"credential_process = {sys.executable} -S -m json.tool {tmp_path / 'keys'}\n"
    )
    for name in s3_server.keys() - {"AWS_EC2_METADATA_DISABLED"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "lab")
    issue("reader")
    assert s3_requests._client(bucket.uri, quick=False).meta.endpoint_url == s3_server["AWS_ENDPOINT_URL"]
    with pytest.raises(InputError, match="denied"):
        (bucket / "file").write_bytes(b"x")
    issue("test")
    (bucket / "file").write_bytes(b"x")
    assert (bucket / "file").read_bytes() == b"x"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("bucket", "-typo", "no such bucket"),
        ("bucket", " and spaces", "not a valid bucket"),
        ("AWS_ACCESS_KEY_ID", "nobody", "key is not known"),
        ("AWS_ACCESS_KEY_ID", "reader", "access was denied"),
        ("AWS_ACCESS_KEY_ID", "", "no credentials"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "secret key is wrong"),
        ("AWS_SESSION_TOKEN", "hunter2\nhunter2", "cannot be used"),
        ("AWS_PROFILE", "absent", "profile does not exist"),
        ("AWS_ENDPOINT_URL", "hunter2 is no address", "malformed"),
        ("AWS_ENDPOINT_URL", None, "does not answer"),
    ],
)
def test_wrong_settings_are_refused_without_their_secrets(
    bucket, dead_endpoint, monkeypatch, variable, value, message
):
    if variable == "bucket":
        bucket = Location(bucket.uri + value)
    else:
        monkeypatch.setenv(variable, dead_endpoint if value is None else value)
    with pytest.raises(InputError, match=message) as refusal:
        check_out(Run(bucket / "out"), Location.of("leaves"))
    shown = "".join(traceback.format_exception(refusal.value))
    assert "hunter2" not in shown and os.environ["AWS_SECRET_ACCESS_KEY"] not in shown
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


@pytest.mark.parametrize("page", [b"<html><p>Console</p></html>", b"<html><br></html>"])
def test_a_web_page_is_not_taken_for_a_store(bucket, monkeypatch, page):
    class Console(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + page)

    monkeypatch.setattr(s3_requests, "_FIRST_CONTACT_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Console) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(InputError, match="AWS_ENDPOINT_URL"):
            (bucket / "file").is_file()


def test_keys_in_an_address_are_refused_unrepeated():
    with pytest.raises(InputError) as refusal:
        Location.of("s3://me:hunter2/x@bucket/out")
    assert "hunter2" not in str(refusal.value)


def test_checking_out_leaves_nothing_and_a_dry_run_needs_no_right_to_write(bucket, monkeypatch):
    check_out(Run(bucket / "out"), bucket / "leaves")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    check_out(Run(bucket / "out"), bucket / "leaves", writes=False)
    assert not bucket.files()


def test_a_long_outage_is_not_bad_input(bucket, dead_endpoint, monkeypatch):
    assert not (bucket / "file").is_file()
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_endpoint)
    monkeypatch.setattr(s3_requests, "OUTAGE_SECONDS", 0.3)
    with pytest.raises(Unavailable, match="resumes"):
        (bucket / "file").is_file()


def test_a_worker_whose_first_request_meets_an_outage_waits_it_out(bucket, s3_process):
    (bucket / "before").write_bytes(content := os.urandom(100_000))
    sent = pickle.dumps(bucket)
    s3_requests.reached.clear()
    received = pickle.loads(sent)
    with ThreadPoolExecutor() as pool:
        with s3_process.stopped():
            reading = pool.submit((received / "before").read_bytes)
            writing = pool.submit((received / "during").write_bytes, content)
            time.sleep(3)  # longer than a wrong endpoint is tried
        writing.result()
        assert reading.result() == (bucket / "during").read_bytes() == content
