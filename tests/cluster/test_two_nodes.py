"""A head without cores, two nodes that share no folder, Ray's job server and a real S3 server."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import toy
import yaml
from ray_cluster import Cluster
from reporting.boards import fetch, serving
from waiting import wait_until

import cropsweep
from cropsweep.runs import Run
from cropsweep.storage import Location

pytestmark = pytest.mark.ray

STEPS_PER_EPOCH = 2  # a short remainder joins the second batch
# It has no batch norm, so any number of workers trains the same weights. It logs every step that it takes.
NET = """
import os, time
from torch import nn

class Net(nn.Sequential):
    def forward(self, images):
        if self.training and self.log and len(images) and "RANK" in os.environ:
            with open(self.log, "a") as log:
                print(os.environ["RANK"], os.environ["TEST_NODE"], file=log)
            time.sleep(0.5 * os.path.exists(f"{self.log}.slow"))  # leaves time for every fault
        return super().forward(images)

def build(num_classes, log):
    net = Net(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
    net.log = log
    return net
"""


@pytest.fixture(scope="module")
def cluster(s3_server):
    with Cluster(s3_server) as cluster:
        cluster.start_head(cpus=0)
        cluster.add_node(cpus=1), cluster.add_node(cpus=1)
        yield cluster


def on_head(cluster, *python):
    head = cluster.nodes[0]
    return subprocess.run(
        [sys.executable, *map(str, python)],
        env=cluster.environment(head) | {"RAY_ADDRESS": cluster.address},
        cwd=cluster.home(head),
        capture_output=True,
        text=True,
        timeout=400,
    )


def train_workers(cluster):
    return [process for node in cluster.nodes for process in cluster.processes(node, "RayTrainWorker")]


def stored_epochs(out):
    names = {file.path.split("/")[0] for file in (out.location / "trials").files()}
    return sum(len(out.trial(name).history()) for name in names)


def test_a_caller_that_joined_is_refused_what_cannot_work_and_can_spread_work(cluster, s3_bucket, tmp_path):
    source = toy.class_folders(tmp_path / "leaves")
    script = f"""
import os, pytest, ray, sys, cropsweep
from cropsweep.cluster.shared_out import check_shared
from cropsweep.cluster.attached import capacity_in_use
from cropsweep.cluster.spread import spread
from cropsweep.storage import Location

ray.init(os.environ.pop("RAY_ADDRESS"))
for message, settings, out in [
    ("not every node", {{}}, "/proc/self/cwd/out"),  # each process has a folder of its own there
    ("1 GPU.*at most 0", {{"resources.gpus": 1}}, "{s3_bucket}/out"),
    ("3 worker.*at most 2", {{"resources.workers": 3}}, "{s3_bucket}/out"),
    ("{s3_bucket}-typo", {{}}, "{s3_bucket}-typo/out"),
]:
    with pytest.raises(cropsweep.InputError, match=message):
        cropsweep.run("{source}", settings, out=out)
assert "torch" not in sys.modules and not os.path.exists("out")
with capacity_in_use() as capacity:
    check_shared(Location.of("{tmp_path}/shared"), capacity)

def start():
    def square(number):
        if number == 7 and not os.path.exists("{tmp_path}/died"):
            open("{tmp_path}/died", "w").close()
            os.kill(os.getpid(), 9)
        if number < 0:
            raise cropsweep.InputError("negative")
        return number * number, os.environ["TEST_NODE"]
    return square

squares, nodes = zip(*spread(start, range(30)))
assert list(squares) == [number * number for number in range(30)] and os.environ["TEST_NODE"] not in nodes
with pytest.raises(cropsweep.InputError, match="^negative$"):
    list(spread(start, [-1]))
assert ray.is_initialized()
"""
    ended = on_head(cluster, "-c", script)
    assert ended.returncode == 0, ended.stderr
    assert (tmp_path / "died").exists()


def test_a_submitted_study_spans_both_nodes_and_survives_every_fault(
    cluster, s3_process, s3_bucket, tmp_path, monkeypatch
):
    leaves = toy.split_folders(tmp_path / "leaves", train=9, val=7, test=7)
    source = Location.of(f"{s3_bucket}/leaves.zip")
    source.upload(tmp_path / shutil.make_archive(leaves, "zip", leaves))
    project, log, out = tmp_path / "project", tmp_path / "steps", Run(f"{s3_bucket}/runs/out")
    project.mkdir()
    (project / "net.py").write_text(NET)
    job = toy.job(
        source,
        model={"name": "net.py:build", "log": str(log)},
        train={"epochs": 8, "image_size": 32, "batch_size": 11, "optimizer": "sgd", "precision": "fp32"},
        search={"trials": 4, "space": {"train.lr": [1e-6, 1e-5, 0.1, 0.3]}},
        resources={"workers": 2},
    )
    (project / "job.yaml").write_text(yaml.safe_dump(job))

    undisturbed = Run(tmp_path / "undisturbed")
    toy.without_ray(monkeypatch)
    alone = {"resources": {"workers": 1, "gpus": 0}}
    (expected,) = cropsweep.run(project / "job.yaml", alone, out=undisturbed.location, quiet=True).rows

    def another_epoch():
        # Steps first, so that the epoch is not one that was being stored when the fault came.
        steps = len(log.read_text().splitlines())
        wait_until(lambda: len(log.read_text().splitlines()) > steps + 2 or has_ended(), "a step", 600)
        epochs = stored_epochs(out)
        wait_until(lambda: stored_epochs(out) > epochs or has_ended(), "an epoch")
        assert not has_ended(), (tmp_path / "output").read_text()

    def has_ended():
        time.sleep(0.1)
        return submitted.poll() is not None

    log.touch(), log.with_suffix(".slow").touch()
    command = ["submit", project / "job.yaml", "--address", cluster.url, "--out", str(out.location)]
    with (tmp_path / "output").open("w") as output:
        submitted = subprocess.Popen(
            [sys.executable, "-m", "cropsweep", *command],
            env=os.environ | cluster.variables | {"PYTHONUNBUFFERED": "1"},
            stdout=output,
            stderr=output,
        )
    try:
        another_epoch()
        assert len(set(log.read_text().splitlines())) == 2
        assert len({line.split()[1] for line in log.read_text().splitlines()}) == 2

        train_workers(cluster)[0].kill()
        another_epoch()
        cluster.kill_node(cluster.nodes[2])
        cluster.add_node(cpus=1)
        another_epoch()
        with s3_process.paused():
            time.sleep(30)
        another_epoch()
        workers = train_workers(cluster)
        for driver in cluster.processes(cluster.nodes[0], "-m cropsweep run"):
            driver.kill()
        assert not psutil.wait_procs(workers, 60)[1]
        assert submitted.wait(120) == 1
    finally:
        submitted.kill()
    assert "failed" not in {trial.status for trial in cropsweep.status(out.location).trials}

    log.with_suffix(".slow").unlink()
    plain = ["--working-dir", project, "--", "cropsweep", "run", "job.yaml", "--out", str(out.location)]
    logs = cluster.ray("job", "submit", *plain) + (tmp_path / "output").read_text()
    assert "Traceback" not in logs

    (suggested, wanted) = (run.ledger(run.manifest().searches[0].ledger) for run in (out, undisturbed))
    assert [(s.trial, s.status, s.curve) for s in suggested.suggestions] == [
        (s.trial, s.status, s.curve) for s in wanted.suggestions
    ]
    assert "pruned" in {suggestion.status for suggestion in suggested.suggestions}
    np.testing.assert_allclose(
        *(run.trial(expected["trial"]).predictions().probabilities for run in (out, undisturbed)), atol=1e-4
    )
    redone = sum(line[0] == "0" for line in log.read_text().splitlines()) / STEPS_PER_EPOCH - stored_epochs(
        out
    )
    assert 0 <= redone <= 3  # an epoch for each kill, and none for the outage
    for node in (cluster.nodes[1], cluster.nodes[3]):
        assert len([f for f in cluster.home(node).glob("cache/packs/*") if f.suffix != ".lock"]) == 1

    with serving("-m", "cropsweep", "board", out.location, "--port", 0) as (_, url):
        wait_until(lambda: "base/seed-0" in fetch(url, "plugin/scalars/tags"), "TensorBoard")
        query = {"run": "base/seed-0", "tag": "val/macro_f1"}
        wait_until(lambda: len(fetch(url, "plugin/scalars/scalars", **query)) == 8, "its eight epochs")

    written = [(Location.of(s3_bucket) / file.path).read_bytes() for file in Location.of(s3_bucket).files()]
    written += [file.read_bytes() for file in cluster.folder.glob("session_latest/logs/job-driver-*")]
    written += [logs.encode(), cluster.ray("job", "list").encode()]
    for secret in (cluster.token, cluster.variables["AWS_SECRET_ACCESS_KEY"]):
        assert not any(secret.encode() in content for content in written)
