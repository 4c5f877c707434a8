"""A cluster of several nodes on this machine, to try what a real one does. Ctrl-C ends it.

It listens on loopback only, and asks for a token. With SeaweedFS (`weed`) on PATH it has a bucket too.
"""

import argparse
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

LOOPBACK = "127.0.0.1"
BUCKET = "cropsweep"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=2, help="how many, the head among them")
    parser.add_argument("--cpus", type=int, default=1, help="cores of each node")
    parser.add_argument("--folder", type=Path, default="runs/local-cluster", help="for the bucket and caches")
    options = parser.parse_args()
    if min(options.nodes, options.cpus) < 1:
        parser.error("--nodes and --cpus must be at least 1")
    folder = options.folder.absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)

    from filelock import FileLock, Timeout

    with ExitStack() as running:
        try:
            running.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            parser.error(f"a cluster is running in {folder}. End it, or choose another --folder")
        variables = running.enter_context(seaweedfs(folder / "s3")) if shutil.which("weed") else {}
        out = f"s3://{BUCKET if variables else 'YOUR-BUCKET'}/runs/study"
        variables |= running.enter_context(ray_nodes(options.nodes, options.cpus, folder))
        settings = folder / "env"
        settings.touch(mode=0o600)
        running.callback(settings.unlink)
        settings.write_text("".join(f"export {name}={value}\n" for name, value in variables.items()))
        print(
            f"{options.nodes} node(s) are running. End them with Ctrl-C, or with: kill {os.getpid()}\n"
            f"In another terminal:\n  . {shlex.quote(str(settings))}\n"
            f"  cropsweep submit FOLDER resources.workers={options.nodes} --out {out}",
            flush=True,
        )
        while True:
            time.sleep(3600)


@contextmanager
def seaweedfs(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that reach the bucket, which keeps its contents from one start to the next."""
    import boto3
    from botocore.config import Config

    parts = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    variables = {
        "AWS_ACCESS_KEY_ID": "local",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_SESSION_TOKEN": "",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{ports['s3.port']}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    os.environ.update(variables)
    options = shlex.split(
        f"-dir=. -ip={LOOPBACK} -ip.bind={LOOPBACK} -s3 -s3.port.iceberg=0 -master.telemetry=false "
        "-master.volumeSizeLimitMB=1024 -volume.max=1000 -volume.preStopSeconds=0 "
        "-filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    ) + [f"-{part}={port}" for part, port in ports.items()]
    folder.mkdir(exist_ok=True)
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(["weed", "server", *options], cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            while not is_listening(ports["s3.port"]):
                if server.poll() is not None:
                    sys.exit(f"SeaweedFS did not start. See {log.name}.")
                time.sleep(0.1)
            s3 = boto3.Session().client("s3", config=Config(retries={"max_attempts": 10}))
            if BUCKET not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
                s3.create_bucket(Bucket=BUCKET)
            yield variables
        finally:
            server.terminate()
            server.wait()


@contextmanager
def ray_nodes(count: int, cpus: int, folder: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that reach the job server."""
    job_server, agent = free_ports(2)
    variables = {
        "RAY_API_SERVER_ADDRESS": f"http://{LOOPBACK}:{job_server}",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    # Ray's sockets go in here, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="cropsweep-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        # Ray asks the cloud's metadata address where it runs, unless its home holds this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        Path(scratch, "ray").mkdir()  # where Ray notes the cluster's address, without making the folder
        for name in (".aws", ".cache"):
            if (Path.home() / name).exists():
                Path(scratch, name).symlink_to(Path.home() / name)
        loopback = next(name for _, name in socket.if_nameindex() if name in {"lo", "lo0"})
        os.environ.update(
            HOME=scratch,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # jobs call `python`
            RAY_TMPDIR=scratch,
            RAY_AUTH_TOKEN=variables["RAY_AUTH_TOKEN"],
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # keeps Ray's ports on loopback, on Linux too
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="",  # or Ray would report that reporting is off
            RAY_DISABLE_FAILURE_SIGNAL_HANDLER="1",
            GLOO_SOCKET_IFNAME=loopback,
        )
        # Unlike `ray stop`, this ends only the processes that it started.
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=False)
        head = {"include_dashboard": True, "dashboard_port": job_server, "dashboard_agent_listen_port": agent}
        try:
            for node in range(count):
                os.environ["CROPSWEEP_CACHE"] = str(folder / f"cache-{node + 1}")
                extra = {} if node else {"temp_dir": scratch, "dashboard_host": LOOPBACK, **head}
                # With one folder for jobs' code, a node would delete it under another as it unpacks its own.
                extra["runtime_env_dir_name"] = f"code-{node + 1}"
                cluster.add_node(num_cpus=cpus, node_ip_address=LOOPBACK, **extra)
            yield variables
        finally:
            cluster.shutdown()


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print("The cluster has ended.")
