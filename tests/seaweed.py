"""SeaweedFS as a test's S3 server, with the two kinds of outage."""

import json
import os
import secrets
import shlex
import signal
import subprocess
from contextlib import contextmanager

import psutil
from waiting import free_ports, is_listening, wait_until


class S3Server:
    def __init__(self, folder):
        self._folder = folder
        self._ports = dict(zip(["master", "volume", "filer", "s3"], free_ports(4), strict=True))
        self.variables = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(12),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3']}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # The key "reader", with the same secret, may not write.
        secret = self.variables["AWS_SECRET_ACCESS_KEY"]
        users = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
            for key, actions in {"test": ["Admin"], "reader": ["Read", "List"]}.items()
        ]
        (folder / "users.json").write_text(json.dumps({"identities": users}))

    def start(self):
        """SeaweedFS 4.12 to 4.20 can lose a race as they start, and then keep two cores busy for good."""
        for _ in range(3):
            self._launch()
            if psutil.Process(self._process.pid).cpu_percent(interval=2) < 30:
                return
            self.kill()
        self._launch()

    def _launch(self):
        options = shlex.split(
            "-ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.port.iceberg=0 -master.telemetry=false -dir=. "
            "-master.volumeSizeLimitMB=1024 -volume.max=1000 -volume.preStopSeconds=0 "
            "-filer.localSocket=f.sock -s3.localSocket=s.sock -s3.config=users.json"
        ) + [f"-{part}.port={port}" for part, port in self._ports.items()]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                ["weed", "server", *options],
                cwd=self._folder,
                env=os.environ | self.variables,
                stdout=log,
                stderr=log,
            )
        wait_until(lambda: is_listening(self._ports["s3"]), "the S3 server")

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def paused(self):
        """Requests hang, as when a network drops packets."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def stopped(self):
        """Connections are refused. The server then starts again with what it held."""
        self.kill()
        try:
            yield
        finally:
            self.start()
