"""Real Ray clusters on this machine: a head with its job server, and nodes that share no cache or folder."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import yaml
from waiting import free_ports, is_listening, wait_until

RAY = str(Path(sys.executable).with_name("ray"))
_FAKE_HEAD = "f" * 51 + "0" * 5  # the id that Ray's provider of local nodes expects
# As that provider starts them. `ray start --address` works only with Ray's ports open on every interface.
_NODE = """
import os, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
address, cpus = sys.argv[1:]
ports = dict(min_worker_port=0, max_worker_port=0, dashboard_port=None, dashboard_agent_listen_port=0)
size = dict(num_cpus=int(cpus), num_gpus=0, object_store_memory=100_000_000)
# Nodes that shared a temporary folder would each delete the job's files, to unpack their own.
node = Node(RayParams(gcs_address=address, temp_dir=os.getcwd(), **size, **ports), head=False)
print("Ray runtime started")
signal.pause()
"""


class Cluster:
    """`with Cluster(s3_server) as cluster: cluster.start_head(); cluster.add_node(cpus=1)`"""

    def __init__(self, variables=()):
        # Ray's sockets go in here, so the path must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        self._port, self._job_port, self._client_port = free_ports(3)
        self.address, self.url = f"127.0.0.1:{self._port}", f"http://127.0.0.1:{self._job_port}"
        self.token = secrets.token_hex(16)
        self.nodes = []  # their names; the head is first
        self._processes = []
        self.variables = dict(variables) | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray's ports on loopback
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # a head posts once even so
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_health_check_period_ms": "1000",  # a killed node is missed in 5 s, and not in 15
            "OMP_NUM_THREADS": "1",
            "SPT_NOENV": "1",  # keeps a worker's variables readable
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in reversed(self.nodes):
            self.kill_node(node)
        for process in self._processes:
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start_head(self, cpus=0, job_server=True, node_types=None):
        """`node_types` are the autoscaler's: {name: {"resources": {...}, "max_workers": n}}."""
        options = [f"--port={self._port}", f"--temp-dir={self.folder}"]
        options += [f"--include-dashboard={job_server}", f"--dashboard-port={self._job_port}"]
        options.append(f"--ray-client-server-port={self._client_port}")
        variables = {}
        if node_types:
            (self.folder / "autoscaler.yaml").write_text(yaml.safe_dump(self._autoscaler(node_types)))
            options.append(f"--autoscaling-config={self.folder / 'autoscaler.yaml'}")
            variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
            variables |= {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": _FAKE_HEAD}
            variables |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": _FAKE_HEAD}
        options += ["--block", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
        options += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        options += [f"--num-cpus={cpus}", "--num-gpus=0"]
        head = self._start([RAY, "start", "--head", *options], variables)
        if job_server:
            wait_until(lambda: is_listening(self._job_port), "the job server")
        return head

    def add_node(self, cpus=1):
        return self._start([sys.executable, "-c", _NODE, self.address, str(cpus)], {})

    def home(self, node):
        """The node's own working folder. Its cache is `cache` in there."""
        return self.folder / node

    def environment(self, node):
        """For a process on that node."""
        own = {"HOME": str(self.home(node)), "CROPSWEEP_CACHE": str(self.home(node) / "cache")}
        return os.environ | self.variables | own | {"TEST_NODE": str(self.home(node))}

    def processes(self, node, named=""):
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("TEST_NODE") == str(self.home(node))
            and named in " ".join(process.info["cmdline"] or [])
        ]

    def kill_node(self, node):
        """kill -9 of all that runs on it."""
        while processes := self.processes(node):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def ray(self, *arguments):
        """The output of Ray's own command, such as `job list`."""
        environment = os.environ | self.variables | {"RAY_ADDRESS": self.url}
        return subprocess.run(
            [RAY, *arguments], env=environment, capture_output=True, text=True, check=True, timeout=900
        ).stdout

    def _start(self, command, variables):
        self.nodes.append(node := f"node{len(self.nodes)}")
        self.home(node).mkdir()
        # Without this file in its home, a head asks the cloud's metadata address where it runs.
        (self.home(node) / "ray_bootstrap_config.yaml").write_text("{}")
        log = self.home(node) / "log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=self.home(node),
                env=self.environment(node) | variables | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
            )
        self._processes.append(process)
        wait_until(lambda: "runtime started" in log.read_text() or process.poll() is not None, node)
        assert process.poll() is None, log.read_text()
        return node

    def _autoscaler(self, node_types):
        head = {"resources": {"CPU": 0}, "max_workers": 0}
        types = {"ray.head.default": head, **node_types}
        flags = (
            "use_node_id_as_ip",
            "disable_node_updaters",
            "disable_launch_config_check",
            "launch_multiple",
        )
        commands = (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        )
        return {
            "cluster_name": "test",
            "max_workers": sum(kind["max_workers"] for kind in node_types.values()),
            "idle_timeout_minutes": 0.2,
            "upscaling_speed": 1.0,
            "provider": dict.fromkeys(flags, True)
            | {
                "type": "external",
                "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
                "head_node_id": _FAKE_HEAD,
                "gcs_address": self.address,
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {name: {"node_config": {}} | kind for name, kind in types.items()},
            **{f"{name}_commands": [] for name in commands},
            **{name: {} for name in ("auth", "docker", "file_mounts")},
            **{name: [] for name in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
            "file_mounts_sync_continuously": False,
        }
