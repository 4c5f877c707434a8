"""Waiting for the servers and processes that tests start."""

import random
import socket
import time


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_ports(count):
    """Below the ephemeral range even with 10,000 added, which SeaweedFS does for its gRPC ports."""
    first = random.SystemRandom().randrange(12_000, 20_000)
    return [p for p in range(first, first + 100) if not is_listening(p) and not is_listening(p + 10_000)][
        :count
    ]
