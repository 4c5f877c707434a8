"""Ray's own autoscaler, launching nodes on this machine. Their GPUs exist only for Ray."""

import subprocess
import sys

import pytest
import toy
import yaml
from ray_cluster import Cluster
from waiting import wait_until

from cropsweep.runs import Run

pytestmark = pytest.mark.ray

# Logs where it was built to train. Trials wait for each other, which shows that they run at once.
NET = """
import os, time, ray
from torch import nn

def build(num_classes, log, broken=False):
    if "ImplicitFunc" in open("/proc/self/cmdline").read():
        context = ray.get_runtime_context()
        share = context.get_assigned_resources()["GPU"]
        with open(log, "a") as file:
            print(broken, os.getpid(), context.get_node_id(), share, file=file)
        while len({line.split()[1] for line in open(log)}) < 3:
            time.sleep(0.2)
        if broken:
            raise RuntimeError("CUDA error: device-side assert triggered")
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))
"""


def test_a_study_takes_a_cluster_from_no_nodes_to_two_and_back(s3_server, s3_bucket, tmp_path):
    (tmp_path / "net.py").write_text(NET)
    job = toy.job(
        toy.split_folders(tmp_path / "leaves"),
        model={"name": "net.py:build", "log": str(tmp_path / "log")},
        train={"image_size": 32, "precision": "fp32"},
        compare={"broken": {"model.broken": True}, "slow": {"train.lr": 1e-5}},
        resources={},
    )
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    out = Run(f"{s3_bucket}/out")

    with Cluster(s3_server) as cluster:
        gpu_node = {"resources": {"CPU": 2, "GPU": 1}, "max_workers": 2}
        head = cluster.start_head(job_server=False, node_types={"gpu": gpu_node})

        def run(*arguments):
            return subprocess.run(
                [sys.executable, "-m", "cropsweep", "run", tmp_path / "job.yaml", *arguments],
                env=cluster.environment(head) | {"RAY_ADDRESS": cluster.address},
                capture_output=True,
                text=True,
                timeout=600,
            )

        def nodes():
            return len(cluster.processes(head, "raylet/raylet ")) - 1

        for arguments, message in (
            (
                ["resources.workers=3", "--out", str(out.location)],
                "3 GPU(s), and the cluster can have at most 2",
            ),
            (["--out", tmp_path / "out"], "not every node"),
        ):
            refused = run(*arguments)
            assert (refused.returncode, refused.stdout) == (2, ""), refused.stderr
            assert message in refused.stderr
        planned = run("--dry-run", "--out", str(out.location)).stdout
        assert nodes() == 0

        ended = run("resources.gpus=0.5", "--out", str(out.location))
        assert ended.returncode == 1, ended.stdout + ended.stderr
        assert "4 at a time on 0.5 GPU" in ended.stdout
        assert "Traceback" not in ended.stdout + ended.stderr
        wait_until(lambda: nodes() == 0, "the nodes to go")

    builds = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert len({node for _, _, node, _ in builds}) == 2
    assert {share for *_, share in builds} == {"0.5"}
    assert [broken for broken, *_ in builds].count("True") == 1  # its error is not retried

    trials = [out.trial(trial.trial) for trial in out.manifest().trials]
    assert [trial.result().status for trial in trials] == ["done", "failed", "done"]
    assert "device-side assert" in trials[1].result().error
    # The plan made without a node, under `gpus: auto`, had a GPU's defaults and so the same trials.
    assert all(trial.settings().name in planned for trial in trials)
