import subprocess
import sys

import pytest
import yaml

from cropsweep import InputError
from cropsweep.cluster.capacity import Capacity, Nodes, allot
from cropsweep.cluster.node_types import HEAD, autoscaler_settings, cluster_capacity
from cropsweep.job import Resources

SETTINGS = {
    "provider": {"type": "aws"},
    "max_workers": 5,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 4}, "max_workers": 0},
        "small": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 4},
        "large": {"resources": {"CPU": 48, "GPU": 4}, "max_workers": 2},
        "off": {"resources": {"CPU": 2, "GPU": 8}, "max_workers": 0},
    },
}
IDLE_HEAD = {HEAD: 1.0, "memory": 1e9}


def machine(cpus, gpus, mps=False):
    return Capacity((Nodes(cpus, gpus),), mps=mps)


@pytest.mark.parametrize(
    ("asked", "capacity", "cpus", "gpus", "at_once"),
    [
        ({}, machine(2, 0), 2, 0, 1),
        ({}, machine(16, 0), 4, 0, 4),
        ({"cpus": 1}, machine(2, 0), 1, 0, 2),
        ({"workers": 2}, machine(2, 0), 1, 0, 1),
        ({}, machine(16, 2), 4, 1, 2),
        ({"gpus": 0.25}, machine(16, 2), 2, 0.25, 8),
        ({"gpus": 0.3}, machine(16, 1), 4, 0.3, 3),
        ({"gpus": 0.25}, machine(2, 1), 1, 0.25, 2),  # each needs a core
        ({"gpus": 0.25}, machine(8, 0, mps=True), 8, 0, 1),
        ({"workers": 2}, machine(16, 4), 4, 1, 2),
        ({"gpus": 0}, machine(8, 1), 4, 0, 2),
        ({}, machine(8, 0, mps=True), 8, 0, 1),
    ],
)
def test_trials_fill_the_machine(asked, capacity, cpus, gpus, at_once):
    allotment = allot(Resources(**asked), capacity)
    assert (allotment.cpus, allotment.gpus, allotment.trials_at_once) == (cpus, gpus, at_once)


@pytest.mark.parametrize("asked", [{"gpus": 1, "workers": 2}, {"cpus": 9}, {"gpus": 0.5, "workers": 2}])
def test_what_could_never_be_scheduled_is_refused(asked):
    with pytest.raises(InputError, match=r"resources\."):
        allot(Resources(**asked), machine(8, 1))


@pytest.mark.parametrize("up", [[], [{"CPU": 4.0, "GPU": 1.0}, {"CPU": 48.0, "GPU": 4.0}]])
@pytest.mark.parametrize(
    ("asked", "cpus", "gpus", "at_once"),
    [
        ({}, 4, 1, 11),  # five nodes in all: two large and three small
        ({"gpus": 0.25}, 1, 0.25, 44),
        ({"workers": 4}, 4, 1, 2),
        ({"cpus": 12}, 12, 1, 8),
        ({"gpus": 0}, 4, 0, 27),
    ],
)
def test_a_cluster_is_judged_by_what_it_can_become(up, asked, cpus, gpus, at_once):
    allotment = allot(Resources(**asked), cluster_capacity([IDLE_HEAD, *up], SETTINGS))
    assert (allotment.cpus, allotment.gpus, allotment.trials_at_once) == (cpus, gpus, at_once)


@pytest.mark.parametrize(
    ("asked", "running", "settings", "message"),
    [
        ({"workers": 12}, [], SETTINGS, "12 GPU.*at most 11"),
        ({"cpus": 49}, [], SETTINGS, "49 CPU.*at most 0"),
        ({"gpus": 1}, [{"CPU": 8}], None, "1 GPU.*at most 0"),
        ({"cpus": 6}, [{"CPU": 4}, {"CPU": 4}], None, "6 CPU"),  # a worker cannot span nodes
        ({}, [], SETTINGS | {"provider": {"type": "readonly"}}, "No node"),
    ],
)
def test_what_no_mix_of_nodes_could_hold_is_refused(asked, running, settings, message):
    with pytest.raises(InputError, match=message):
        allot(Resources(**asked), cluster_capacity([IDLE_HEAD, *running], settings))


def test_a_cluster_without_a_limit_gets_one():
    endless = {"head": {}, "gpu": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 2**31 - 1}}
    settings = SETTINGS | {"max_workers": 2**31 - 1, "available_node_types": endless}
    assert allot(Resources(), cluster_capacity([IDLE_HEAD], settings)).trials_at_once == 256


def test_the_settings_that_either_autoscaler_logged_last_are_read():
    def log(*entries):
        return "".join(f"2026-01-02 03:04:05,678\tINFO a.py:1 -- {entry}\n" for entry in entries).encode()

    def as_yaml(settings):
        return f"Using Autoscaling Config: \n{yaml.safe_dump(settings)}"

    earlier = SETTINGS | {"max_workers": 1}
    assert autoscaler_settings(log("Starting")) is None
    assert autoscaler_settings(log(as_yaml(earlier), "Stopped", as_yaml(SETTINGS), "Up")) == SETTINGS
    assert autoscaler_settings(log(as_yaml(earlier), f"StandardAutoscaler: {SETTINGS}", "Up")) == SETTINGS


def test_judging_a_job_imports_neither_ray_nor_torch():
    code = "import sys, cropsweep.cluster.spread; assert not {'ray', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
