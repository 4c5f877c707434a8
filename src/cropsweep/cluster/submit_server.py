"""Talking to Ray's job server."""

import asyncio
import logging
import os
import secrets
import shlex
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import requests

from cropsweep.errors import InputError, Unavailable

# Where `ray dashboard`, `kubectl port-forward` and the examples put the job server.
DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_ANSWER_SECONDS = 5
_CHATTY_LOGGERS = (
    "ray.dashboard.modules.dashboard_sdk",
    "ray.dashboard.modules.job.sdk",
    "ray._private.runtime_env.packaging",
)


class JobServer:
    """Raises InputError unless a Ray job server answers at the address and lets this user in."""

    def __init__(self, address: str | None) -> None:
        self.address = _normalised(address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_ADDRESS)
        # An empty header keeps Ray's client from adding a token, which a cluster without one refuses.
        headers = {"Authorization": ""}
        if not self._admits(headers):
            token, origin = self._token()
            headers = {"Authorization": f"Bearer {token}"}
            if not (token.isascii() and token.isprintable() and self._admits(headers)):
                raise InputError(
                    f"The cluster at {self.address} refused the token in {origin}. "
                    "Set RAY_AUTH_TOKEN to the token that the cluster was started with."
                )

        from ray.job_submission import JobSubmissionClient

        for name in _CHATTY_LOGGERS:
            logging.getLogger(name).setLevel(logging.WARNING)
        # Ray's client prefers its variables to its argument, and would send the job and the token there.
        with self._connected(), patch.dict(os.environ, RAY_API_SERVER_ADDRESS=self.address):
            self._client = JobSubmissionClient(self.address, headers=headers)

    def start(self, name: str, arguments: Sequence[str], folder: Path) -> str:
        """Run Python with these arguments in a copy of `folder`. Returns the job's id."""
        with self._connected():
            return self._client.submit_job(
                entrypoint=shlex.join(["python", *arguments]),
                submission_id=f"{name}-{secrets.token_hex(4)}",
                runtime_env={"working_dir": str(folder)},
            )

    def output_of(self, job_id: str, seconds: float) -> str:
        """Wait for a short job. It is not deleted, since Ray may then list it again as one that failed."""
        with self._connected():
            self._ending(job_id, seconds)
            return self._client.get_job_logs(job_id)

    def follow(self, job_id: str, say: Callable[[str], None]) -> int:
        """Pass on the job's output until it ends. Returns its exit status."""
        leaving = threading.Event()

        async def copy() -> None:
            async for lines in self._client.tail_job_logs(job_id):
                say(lines.removesuffix("\n"))

        async def copy_until_leaving() -> None:
            copying = asyncio.create_task(copy())
            while not (copying.done() or leaving.is_set()):
                await asyncio.wait([copying], timeout=0.2)
            if copying.done():
                copying.result()

        with self._connected(f" The job may still be running. {self.how_to_reach(job_id)}"):
            # In a thread of its own, since a notebook's thread already has an event loop.
            with ThreadPoolExecutor(1) as thread:
                try:
                    thread.submit(asyncio.run, copy_until_leaving()).result()
                finally:
                    leaving.set()
            job = self._ending(job_id, 60)
        if job.driver_exit_code in (0, 1, 2):
            return job.driver_exit_code
        cause = "It was stopped" if job.status == "STOPPED" else job.message.partition(", last available")[0]
        say(f"The job did not finish. {cause.rstrip('.')}. Submit it again to resume.")
        return 1

    def how_to_reach(self, job_id: str) -> str:
        options = f"--address {shlex.quote(self.address)} {job_id}"
        return f"\n  Follow it: ray job logs --follow {options}\n  Stop it:   ray job stop {options}"

    def _ending(self, job_id: str, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while not (job := self._client.get_job_info(job_id)).status.is_terminal():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{job_id} is still {job.status.lower()} after {seconds:.0f} s")
            time.sleep(0.1)
        return job

    def _admits(self, headers: dict[str, str]) -> bool:
        """Asked here because Ray's client would wait for ever, and takes seconds to import."""
        try:
            with _tunnels_unproxied():
                answer = requests.get(f"{self.address}/api/version", headers=headers, timeout=_ANSWER_SECONDS)
        except (requests.RequestException, ValueError) as error:  # the latter for a host such as a..b
            cause = type(error).__name__
        else:
            if answer.status_code in (401, 403) or "ray_version" in answer.text:
                return answer.ok
            cause = f"another server does, with status {answer.status_code}"
        raise InputError(
            f"No Ray job server answers at {self.address} ({cause}). Start the cluster, forward its port "
            "8265 with `ray dashboard` or `kubectl port-forward`, and check --address."
        )

    def _token(self) -> tuple[str, str]:
        """From Ray's places, in its order. Its own reader would keep this token for an embedded Ray too."""
        if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
            return token, "RAY_AUTH_TOKEN"
        file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
        try:
            return file.read_text(errors="replace").strip(), str(file)
        except OSError:
            raise InputError(
                f"The cluster at {self.address} needs a token. Put it in RAY_AUTH_TOKEN or in {file}."
            ) from None

    @contextmanager
    def _connected(self, advice: str = "") -> Iterator[None]:
        from aiohttp import ClientError
        from ray.exceptions import AuthenticationError

        try:
            with _tunnels_unproxied():
                yield
        except (OSError, RuntimeError, ClientError, AuthenticationError) as error:
            cause = str(error).strip().rpartition("\n")[2].rstrip(".") or type(error).__name__
            raise Unavailable(f"The cluster at {self.address} failed to answer: {cause}.{advice}") from None


def _tunnels_unproxied() -> AbstractContextManager[Any]:
    """With http_proxy set, even a request to this machine would go to the proxy, and the token with it."""
    others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    return patch.dict(os.environ, no_proxy=others if others == "*" else f"127.0.0.1,localhost,::1,{others}")


def _normalised(address: str) -> str:
    address = address.strip().rstrip("/")
    if "@" in address or "?" in address:
        raise InputError("--address cannot hold a password or a token. Put the token in RAY_AUTH_TOKEN.")
    # What a browser shows for the dashboard ends in #/overview.
    address = (address if "://" in address else f"http://{address}").partition("#")[0].rstrip("/")
    if not address.startswith(("http://", "https://")):
        raise InputError(f"{address} is not a job server's address. Give one such as {DEFAULT_ADDRESS}.")
    return address
