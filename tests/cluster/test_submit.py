"""`cropsweep submit` against a real job server and S3 server, both started by cluster/local.py."""

import json
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest
import requests
import yaml
from toy import QUICK, class_folders
from waiting import free_ports, wait_until

import cropsweep
from cropsweep.cluster import submit_files
from cropsweep.cluster.submit_server import JobServer
from cropsweep.datasets.readers import read_source
from cropsweep.datasets.uploads import upload
from cropsweep.job_file import load_job
from cropsweep.storage import Location, shared_folder

pytestmark = pytest.mark.ray

NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))
"""


@pytest.fixture(scope="module")
def local_cluster(tmp_path_factory):
    """Yields the variables that reach it."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on PATH")
    folder = tmp_path_factory.mktemp("cluster")
    script = Path(__file__).parents[2] / "cluster" / "local.py"
    command = [sys.executable, script, "--nodes=1", "--folder", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("1 node(s) are running") for line in process.stdout)
            lines = (folder / "env").read_text().splitlines()
            yield dict(line.removeprefix("export ").split("=") for line in lines)
            started = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.terminate()
            process.communicate()
    assert not (folder / "env").exists()
    wait_until(lambda: not any(map(is_alive, started)), "the cluster's processes to end")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def cluster(local_cluster, monkeypatch):
    for name, value in local_cluster.items():
        monkeypatch.setenv(name, value)
    return local_cluster


@pytest.fixture
def out(cluster):
    return f"s3://cropsweep/{secrets.token_hex(4)}/study"


@pytest.fixture
def project(tmp_path):
    """A job file beside its model and data, and files that must stay at home."""
    folder = tmp_path / "my $(study)"
    class_folders(folder / "leaves")
    (folder / "net.py").write_text(NET)
    (folder / ".env").write_text("KEY=stays-at-home")
    (folder / "notes.py").write_text("# stays-at-home")
    job = QUICK | {"data": {"source": "leaves"}, "model": "net.py:build"}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder


def start(*arguments):
    command = [sys.executable, "-m", "cropsweep", "submit", *arguments]
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )


def jobs(cluster):
    headers = {"Authorization": f"Bearer {cluster['RAY_AUTH_TOKEN']}"}
    return requests.get(f"{cluster['RAY_API_SERVER_ADDRESS']}/api/jobs/", headers=headers, timeout=60).json()


def test_a_submitted_job_has_the_split_and_trials_of_a_local_one(cluster, project, out, tmp_path):
    out += " '$(exit 3)'; é"
    with start(project / "job.yaml", "--out", out) as process:
        log = process.stdout.read()
    assert process.returncode == 0, log
    assert "Uploaded 42 of 42 files" in log and f"Report: {out}/report.html" in log

    cropsweep.audit(project / "job.yaml", out=tmp_path / "audit", quiet=True)
    assert (Location(out) / "split.csv").read_bytes() == (tmp_path / "audit" / "split.csv").read_bytes()
    [trial] = cropsweep.plan(project / "job.yaml", out=out, quiet=True).trials
    assert trial.done

    bucket = Location(out).parent
    kept = b"".join((bucket / entry.path).read_bytes() for entry in bucket.files())
    seen = kept + (log + json.dumps(jobs(cluster))).encode()
    for secret in (cluster["RAY_AUTH_TOKEN"], cluster["AWS_SECRET_ACCESS_KEY"], "stays-at-home"):
        assert secret.encode() not in seen


def test_after_ctrl_c_the_job_goes_on_and_the_commands_shown_stop_it(cluster, project, out):
    with start(project / "job.yaml", "train.epochs=100000", "--out", out) as process:
        assert any(line.startswith("Submitted") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        log = process.stdout.read()
    assert process.returncode == 130 and "Traceback" not in log
    stop = log.partition("Stop it:")[2].splitlines()[0].split()
    assert next(job["status"] for job in jobs(cluster) if job["submission_id"] == stop[-1]) != "STOPPED"

    subprocess.run([Path(sys.executable).with_name(stop[0]), *stop[1:]], check=True, capture_output=True)
    said = []
    assert JobServer(None).follow(stop[-1], said.append) == 1
    assert "stopped. Submit it again" in said[-1]


def test_a_detached_job_sends_no_file_twice_and_can_still_be_refused_by_the_cluster(project, out, capsys):
    data, folder = load_job(project / "job.yaml").job.data, shared_folder(Location(out)) / "data"
    upload(read_source(data), data, None, folder, lambda *_: None)
    submitted = cropsweep.submit(project / "job.yaml", ["data.split=site"], out=out, detach=True)
    printed = capsys.readouterr().out
    assert submitted.exit_status is None
    assert "Uploaded 0 of 42 files" in printed and "ray job logs --follow" in printed

    said = []
    assert JobServer(None).follow(submitted.job_id, said.append) == 2
    assert "site" in said[-1]


@pytest.mark.parametrize(("status", "expected"), [(1, 1), (9, 1)])
def test_the_exit_status_is_one_of_cropsweeps(cluster, status, expected, tmp_path):
    (tmp_path / "job.py").write_text(f"print('first\\nsecond'); exit({status})")
    server, said = JobServer(None), []

    assert server.follow(server.start("status", ["job.py"], tmp_path), said.append) == expected
    assert "\n".join(said).count("first\nsecond") == 1


def test_more_gpus_than_the_cluster_can_have_are_refused_before_any_upload(project, out):
    with pytest.raises(cropsweep.InputError, match=r"needs 2 GPU.* at most 0\. Lower resources\.workers"):
        cropsweep.submit(project / "job.yaml", ["resources.gpus=1", "resources.workers=2"], out=out)
    assert Location(out).parent.files() == []


def test_a_bucket_that_only_this_machine_can_reach_is_refused(cluster, project, s3_server, monkeypatch):
    import boto3

    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    boto3.Session().client("s3").create_bucket(Bucket="elsewhere")
    with pytest.raises(cropsweep.InputError, match=r"On the cluster .* no such bucket"):
        cropsweep.submit(project / "job.yaml", out="s3://elsewhere/study")


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ({"out": "runs/here"}, {}, "nodes cannot reach. Give --out s3://"),
        ({"out": "s3://mistyped/study"}, {}, "no such bucket"),
        ({}, {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "AWS_SECRET_ACCESS_KEY"),
        ({"overrides": ["data.source=s3://cropsweep/nothing"]}, {}, "does not exist"),
        ({"overrides": ["train.epoch=3"]}, {}, "Did you mean 'epochs'"),
        ({"overrides": ["model=gone.py:build"]}, {}, r"gone\.py"),
        ({}, {"RAY_AUTH_TOKEN": "wrong-secret"}, "refused the token in RAY_AUTH_TOKEN"),
        ({}, {"RAY_AUTH_TOKEN": "wrong-secret\nand more"}, "refused the token"),
        ({}, {"RAY_AUTH_TOKEN": ""}, "needs a token"),
        ({"address": "ray://127.0.0.1:10001"}, {}, "not a job server's address"),
        ({"address": "http://me:wrong-secret@127.0.0.1"}, {}, "cannot hold a password"),
    ],
)
def test_mistakes_are_refused_before_anything_is_sent(
    cluster, project, out, options, variables, message, monkeypatch, tmp_path
):
    before = len(jobs(cluster))
    with monkeypatch.context() as changed, pytest.raises(cropsweep.InputError, match=message) as refusal:
        for name, value in (variables | {"HOME": str(tmp_path)}).items():
            changed.setenv(name, value)
        cropsweep.submit(project / "job.yaml", **{"out": out} | options)
    assert "wrong-secret" not in str(refusal.value)
    assert len(jobs(cluster)) == before and Location(out).parent.files() == []


def test_an_address_with_no_server_or_another_kind_is_refused_and_gets_no_token(monkeypatch):
    class Other(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(str(self.headers))
            self.send_error(404)

    received, [port] = [], free_ports(1)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the-token")
    with HTTPServer(("127.0.0.1", port), Other) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(cropsweep.InputError, match=r"No Ray job server .*another server"):
            JobServer(f"127.0.0.1:{port}")
    with pytest.raises(cropsweep.InputError, match=r"No Ray job server .* Start the cluster"):
        JobServer(f"127.0.0.1:{port}")
    assert received and "the-token" not in received[0]


def test_a_proxy_sees_nothing_that_is_meant_for_a_tunnel(monkeypatch):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(str(self.headers))
            self.send_error(403)

    received, [port, tunnel] = [], free_ports(2)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the-token")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "lab.example")
    with HTTPServer(("127.0.0.1", port), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        with pytest.raises(cropsweep.InputError, match="No Ray job server"):
            JobServer(f"127.0.0.1:{tunnel}")
        proxy.shutdown()
    assert received == []


def test_a_malformed_host_is_refused():
    with pytest.raises(cropsweep.InputError, match="check --address"):
        JobServer("127.0..1:8265")


def test_the_address_given_wins_over_rays_variables_and_the_token_may_be_in_a_file(
    cluster, monkeypatch, tmp_path
):
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray" / "auth_token").write_text(cluster["RAY_AUTH_TOKEN"] + "\n")
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", cluster["AWS_ENDPOINT_URL"])

    server = JobServer(cluster["RAY_API_SERVER_ADDRESS"] + "/#/overview")
    assert server.address == cluster["RAY_API_SERVER_ADDRESS"]


def test_only_the_job_its_models_and_the_code_are_shipped_and_read_the_same(project, tmp_path):
    (project / "other").mkdir()
    (project / "other" / "net.py").write_text(NET + "# another")
    settings = {
        "compare": {"1e3": {"model": f"{project}/other/net.py:build"}, "v1.2 🌱": {"train.patience": None}},
        "ablate": {"train.augment": [False, {"flip": 1e-7}]},
        "search": {"trials": 2, "space": {"model.name": ["resnet18", f"{project}/net.py:build"]}},
        "data.ordered": ["01", "1e3", "no", "a\x85b"],
    }
    loaded, folder = load_job(project / "job.yaml", settings), tmp_path / "shipped"
    submit_files.add_code(folder)
    submit_files.add_job(folder, submit_files.add_models(folder, loaded.tree))

    text = json.dumps(load_job(folder / "job.yaml").tree)
    text = text.replace(f"{folder}/own-models/1", str(project))
    assert json.loads(text.replace(f"{folder}/own-models/2", f"{project}/other")) == loaded.tree
    assert (folder / "own-models/2/net.py").read_text().endswith("# another")
    assert not any(b"stays-at-home" in file.read_bytes() for file in folder.rglob("*") if file.is_file())

    def files(package):
        found = (file.relative_to(package) for file in package.rglob("*") if file.is_file())
        return {file for file in found if file.suffix not in (".pyc", ".typed")}

    assert files(folder / "cropsweep") == files(Path(cropsweep.__file__).parent)
    assert len([*folder.iterdir()]) == 4  # with the version's folder
