"""A private Ray on this machine, which listens on loopback and contacts nothing outside."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import DEFAULT, patch

from cropsweep.cluster.attached import ray_shut_down_after

_OBJECT_STORE_BYTES = 256 << 20  # only orders and messages pass through it; pixels come from the pack
# Ray reads its token once per process, so every start in this one uses the same.
_TOKEN = secrets.token_hex(32)


@contextmanager
def embedded_ray(cpus: int, gpus: int) -> Iterator[Path]:
    """Start Ray, and stop it with all its processes at the end. Yields a scratch folder."""
    loopback = next((name for _, name in socket.if_nameindex() if name in {"lo", "lo0"}), None)
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray's ports on loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",  # so that other users of this machine cannot send it work
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it answers a plain `kill` with a stack dump
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process that only spot nodes need
        "RAY_enable_worker_prestart": "0",  # one for each core, none of which Tune would use
        "RAY_prestart_worker_first_driver": "0",
        **({"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback} if loopback else {}),
    }
    # Ray's sockets go in here, and macOS's own temporary folder leaves too little of their 103 characters.
    short = None if os.name == "nt" else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="cropsweep-", dir=short, ignore_cleanup_errors=True) as name,
        patch.dict(os.environ, private),
    ):
        # A job server's, which Ray Train would ask about its workers, with this run's token.
        for address in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            os.environ.pop(address, None)
        import ray

        # A program that imported Ray earlier has read neither the loopback setting nor the token's.
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
        ray._raylet.Config.initialize("")  # type: ignore[attr-defined]

        with ray_shut_down_after():
            with _without_services():
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    logging_level=logging.CRITICAL,
                    log_to_driver=False,
                    _node_ip_address="127.0.0.1",
                    _temp_dir=name,
                )
            yield Path(name)


@contextmanager
def _without_services() -> Iterator[None]:
    """Ray has no settings for these, which serve a dashboard and an autoscaler, and take seconds to start.

    The API server would also ask the cloud's metadata address where it runs.
    """
    unused = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), DEFAULT)
    with (
        patch.multiple("ray._private.node.Node", **unused),
        patch("ray._private.utils.get_dashboard_dependency_error"),  # the node's agent then loads no modules
    ):
        yield
