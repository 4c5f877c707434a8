"""Refusing an OUT that some node of a cluster could not write to, or that would vanish with the job."""

import tempfile
from pathlib import Path
from typing import Any

from cropsweep.cluster.capacity import Capacity
from cropsweep.errors import InputError
from cropsweep.storage import Location

_PROBE_SECONDS = 5  # a node that is slower to answer is checked by its first worker instead
_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "weka", "panfs", "fuse.")


def check_shared(out: Location, capacity: Capacity) -> None:
    if out.is_remote or not capacity.is_cluster:
        return
    if {"runtime_resources", "working_dir_files"} <= set(out.path.parts):
        raise InputError(
            "OUT is inside the Ray job's working directory, which Ray deletes when the job ends. "
            "Give --out an s3:// address, or a folder that every node mounts."
        )
    folder = next(folder for folder in (out.path, *out.path.parents) if folder.is_dir())
    if capacity.is_several_nodes and not _is_shared(folder, may_grow=bool(capacity.most_launched)):
        raise not_shared(out)


def not_shared(out: Location) -> InputError:
    return InputError(
        f"{out} is a folder that not every node of the cluster sees, and trials write there from any node. "
        "Give --out an s3:// address, or a folder that every node mounts at the same path."
    )


def _is_shared(folder: Path, may_grow: bool) -> bool:
    import ray

    here = ray.get_runtime_context().get_node_id()
    others = {node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")} - {
        here
    }
    if not others:  # none to ask
        return not may_grow or _is_network_mount(folder)
    sees: Any = ray.remote(num_cpus=0, max_retries=0)(lambda path: Path(path).exists())
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".cropsweep-") as mark:
            path = str(folder / Path(mark.name).name)
            asked = [sees.options(label_selector={"ray.io/node-id": node}).remote(path) for node in others]
            answered, silent = ray.wait(asked, num_returns=len(asked), timeout=_PROBE_SECONDS)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another --out.") from error
    for question in silent:
        ray.cancel(question)
    try:
        return all(ray.get(answered))
    except ray.exceptions.RayError:  # a node that has just gone says nothing about the folder
        return True


def _is_network_mount(folder: Path) -> bool:
    import psutil

    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    # Of two mounts at one place, such as an automounter's and the real one, the later is in force.
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    return bool(mounts) and mounts[-1].fstype.startswith(_NETWORK_FILESYSTEMS)
