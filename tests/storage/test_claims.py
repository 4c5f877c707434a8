"""One run at a time. Another machine is a process with another identity, which the system's lock misses."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest
from waiting import wait_until

from cropsweep import claims
from cropsweep.claims import claim_token, claimed, fenced, is_claimed
from cropsweep.errors import ClaimLost, InputError
from cropsweep.lease import Holder, LeaseFile
from cropsweep.runs import Run

HOLD = """
import contextlib, sys
from cropsweep import claims, lease, runs
claims.BEAT_SECONDS = 0.1
if sys.argv[2] == "elsewhere":
    lease._machine = lambda: "elsewhere"
    claims._system_lock = lambda out: contextlib.nullcontext()
with claims.claimed(runs.Run(sys.argv[1])):
    print("holding", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["disk", "s3"])
def run(request, tmp_path):
    return Run(f"{request.getfixturevalue('s3_bucket')}/out" if request.param == "s3" else tmp_path / "out")


@pytest.fixture
def hold(run):
    holders = []

    def hold(where):
        command = [sys.executable, "-c", HOLD, str(run.location), where]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        assert holders[-1].stdout.readline() == "holding\n"
        return holders[-1]

    yield hold
    for holder in holders:
        holder.kill()
        holder.communicate()


def shorten(monkeypatch):
    for name, seconds in {"BEAT_SECONDS": 0.3, "LEASE_SECONDS": 1, "TRUST_SECONDS": 0.2}.items():
        monkeypatch.setattr(claims, name, seconds)


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_a_live_run_refuses_another_and_a_dead_one_does_not(run, hold, where, monkeypatch):
    holder = hold(where)
    assert is_claimed(run)
    with pytest.raises(InputError, match=f"Another run .*process {holder.pid}"), claimed(run):
        pass

    holder.kill()
    holder.wait()
    shorten(monkeypatch)
    wait_until(lambda: not is_claimed(run), "the lease to run out")
    said = []
    with claimed(run, said.append):
        (run.location / "file").write_bytes(b"")
    assert ["Waiting" in text for text in said] == ([] if where == "here" else [True])
    assert not is_claimed(run)


def test_of_runs_that_start_together_one_gets_through(run, monkeypatch):
    monkeypatch.setattr(claims, "_system_lock", lambda out: nullcontext())
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.3)
    settled, winners = threading.Barrier(4, timeout=120), []

    def start(number):
        with suppress(InputError), claimed(run):
            winners.append(number)
            return settled.wait()
        return settled.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))
    assert len(winners) == 1


def test_a_run_that_was_taken_over_writes_nothing_more(run, monkeypatch):
    monkeypatch.setattr(claims, "TRUST_SECONDS", 0)
    monkeypatch.setattr(claims, "BEAT_SECONDS", 1000)
    file, lease, successor = run.location / "file", LeaseFile(run.location), Holder(token="successor")
    with claimed(run):
        token = claim_token(run.location)
        file.write_bytes(b"mine")
        seen = lease.read()
        lease.replace(seen, successor)
        lease.replace(seen, seen.holder)  # a renewal that was held up
        for change in (lambda: file.write_bytes(b"late"), lambda: file.append_bytes(b"late"), file.delete):
            with pytest.raises(ClaimLost):
                change()
    with fenced(run.location, token), pytest.raises(ClaimLost):  # as one of its workers
        file.write_bytes(b"late")
    assert (file.read_bytes(), lease.read().holder) == (b"mine", successor)


def test_a_lease_that_cannot_be_read_runs_out(tmp_path, monkeypatch):
    shorten(monkeypatch)
    run = Run(tmp_path)
    (run.location / "records/lease.json").write_bytes(b'{"tok')
    with claimed(run):
        assert is_claimed(run)
