"""Joining a Ray cluster that is already running. Importing this loads neither Ray nor torch."""

import logging
import mmap
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cropsweep.cluster.capacity import Capacity
from cropsweep.cluster.node_types import autoscaler_settings, cluster_capacity
from cropsweep.errors import InputError

_CONNECT_SECONDS = 5
_AUTOSCALER_START_SECONDS = 45


def has_cluster() -> bool:
    """Whether the caller chose one: by `ray.init`, or by RAY_ADDRESS, which every Ray job is given."""
    address = os.environ.get("RAY_ADDRESS", "")
    # A URL names a job server or a client proxy, through which no driver can join.
    return _is_joined() or (address not in {"", "local"} and "://" not in address)


@contextmanager
def capacity_in_use() -> Iterator[Capacity]:
    """That of the chosen cluster, which stays joined within the block, or else of this machine."""
    if has_cluster():
        with _joined():
            yield _capacity()
    else:
        yield Capacity.of_this_machine()


@contextmanager
def ray_shut_down_after() -> Iterator[None]:
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        ray.shutdown()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)


def _is_joined() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def _joined() -> Iterator[None]:
    import ray

    if _is_joined():
        if ray.util.client.ray.is_connected():
            raise InputError("cropsweep cannot work through a ray:// connection. Use `cropsweep submit`.")
        yield
        return
    address = os.environ["RAY_ADDRESS"]
    with ray_shut_down_after():
        try:
            if address != "auto":  # Ray itself would knock for minutes
                head = urlsplit(f"//{address}")
                socket.create_connection((head.hostname, head.port or 0), _CONNECT_SECONDS).close()
            ray.init(address=address, logging_level=logging.CRITICAL, log_to_driver=False)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"The Ray cluster at RAY_ADDRESS={address} cannot be joined ({cause}). Run this on its "
                "head, use `cropsweep submit`, or unset RAY_ADDRESS to use this machine alone."
            ) from error
        yield


def _capacity() -> Capacity:
    import ray

    # Only a driver on the head finds the autoscaler's log. Elsewhere, the nodes that are up are all it knows.
    node: Any = ray._private.worker.global_worker.node
    logs = Path(node.get_logs_dir_path())
    while not (settings := _logged_settings(logs)) and _is_new_head(logs):
        time.sleep(0.5)
    return cluster_capacity([node["Resources"] for node in ray.nodes() if node["Alive"]], settings)


def _is_new_head(logs: Path) -> bool:
    """A job can arrive before the autoscaler has started, as KubeRay's does."""
    started = min(file.stat().st_mtime for file in logs.iterdir())
    return any(logs.glob("gcs_server.*")) and time.time() - started < _AUTOSCALER_START_SECONDS


def _logged_settings(logs: Path) -> dict[str, Any] | None:
    for log in sorted(logs.glob("monitor.log*")):  # the newest first
        if log.stat().st_size:
            with log.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if settings := autoscaler_settings(content):
                    return settings
    return None
