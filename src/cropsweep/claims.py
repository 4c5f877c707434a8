"""Who may write to an OUT: one run at a time, and never over the user's own files."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import compress

from filelock import FileLock, Timeout

from cropsweep.errors import ClaimLost, InputError, Unavailable
from cropsweep.lease import Holder, LeaseFile, Sighting
from cropsweep.runs import Run
from cropsweep.s3_requests import Refused
from cropsweep.storage import Location, guarded
from cropsweep.threads import in_parallel

BEAT_SECONDS = 3.0
LEASE_SECONDS = 20.0
# A writer relies on its last look at the lease for this long, and so a run that takes over waits this long.
TRUST_SECONDS = 2.0

_WRITTEN = ("job.yaml", "split.csv", "problems.csv", "results.csv", "report.html", "audit.html")
_tokens: dict[Location, str] = {}


def check_out(run: Run, source: Location, writes: bool = True) -> None:
    out = run.location
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder with --out.")
    if out.is_inside(source):
        raise InputError(
            f"{out} is inside the dataset, which is only read. Choose another folder with --out."
        )
    if not _marker(run).is_file():
        taken = list(compress(_WRITTEN, in_parallel(lambda name: (out / name).is_file(), _WRITTEN)))
        taken += [folder.name for folder in (run.tables, run.figures) if folder.files()]
        if taken:
            raise InputError(f"{out} holds a {taken[0]} that cropsweep did not write. Choose another --out.")
    if writes and out.is_remote:
        check_writable(out)


def check_writable(folder: Location) -> None:
    probe = folder / f".write-test-{uuid.uuid4().hex[:8]}"
    try:
        probe.write_bytes(b"")
        probe.delete()
    except Refused as error:
        raise Refused(folder.uri, error.code) from None


@contextmanager
def claimed(run: Run, say: Callable[[str], None] = lambda text: None) -> Iterator[None]:
    """Hold OUT. If another run takes it, as it may after a long outage, the next write raises ClaimLost."""
    out = run.location
    if not _marker(run).is_file():
        _marker(run).write_bytes(b"")
    with _system_lock(out):
        holder, ending = _take(out, say), threading.Event()
        heart = threading.Thread(target=_beat, args=(out, holder.token, ending), daemon=True)
        heart.start()
        _tokens[out] = holder.token
        try:
            with fenced(out, holder.token):
                yield
        finally:
            del _tokens[out]
            ending.set()
            heart.join()


def claim_token(out: Location) -> str | None:
    """What other processes give to `fenced` to write on behalf of this one."""
    return _tokens.get(out)


def fenced(out: Location, token: str | None) -> AbstractContextManager[None]:
    """Within this block, a write to OUT raises ClaimLost unless the token's run still holds it."""
    confirmed = -math.inf

    def check() -> None:
        nonlocal confirmed
        # The wall clock, since the monotonic one stands still while a laptop sleeps.
        if not 0 <= (now := time.time()) - confirmed < TRUST_SECONDS:
            if not _is_held_by(LeaseFile(out).read(), token):
                raise ClaimLost(
                    f"This run no longer holds {out}: another took it over, or its lock was removed. "
                    "Nothing more was written. See `cropsweep status`."
                )
            confirmed = now

    return guarded(out, check) if token else nullcontext()


def is_claimed(run: Run) -> bool:
    lease = LeaseFile(run.location)
    if not (seen := lease.read()) or seen.holder.has_ended():
        return False
    if seen.age is not None:
        return seen.age < LEASE_SECONDS
    return seen.holder.is_here or _next_change(lease, seen, 3 * BEAT_SECONDS) not in (None, seen)


def _take(out: Location, say: Callable[[str], None]) -> Holder:
    lease, holder = LeaseFile(out), Holder.this_process()
    seen = lease.read()
    may_be_alive = seen is not None and not seen.holder.has_ended()
    if seen and may_be_alive:
        # However old the lease, a run that has just come through an outage gets time to renew it.
        wait = max(LEASE_SECONDS - (seen.age or 0), 3 * BEAT_SECONDS)
        say(f"{out} is locked by a run on {seen.holder.host}. Waiting up to {wait:.0f} s to see if it lives.")
        if (latest := _next_change(lease, seen, wait)) not in (None, seen):
            raise _taken(out, latest)
        seen = latest and seen
    lease.replace(seen, holder)
    if seen and may_be_alive:
        time.sleep(TRUST_SECONDS)
    if not _is_held_by(seen := lease.read(), holder.token):
        raise _taken(out, seen)
    return holder


def _next_change(lease: LeaseFile, seen: Sighting, seconds: float) -> Sighting | None:
    """The lease once it differs from `seen`, or `seen` if it stays. Only this machine's clock is read."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 10)
        asked = time.monotonic()
        if not (latest := lease.read()) or latest.version != seen.version:
            return latest
        if time.monotonic() - asked > BEAT_SECONDS:  # an outage, in which the holder could not renew either
            deadline = time.monotonic() + seconds
    return seen


def _beat(out: Location, token: str, ending: threading.Event) -> None:
    """Renew the lease until the run ends, then remove it. One that cannot be removed runs out."""
    lease, ended = LeaseFile(out, once=True), False
    while not ended:
        ended = ending.wait(BEAT_SECONDS)
        with suppress(InputError, Unavailable, OSError):
            if (seen := lease.read()) and seen.holder.token == token:
                if ended:
                    lease.remove()
                else:
                    lease.replace(seen, replace(seen.holder, beat=seen.holder.beat + 1))


@contextmanager
def _system_lock(out: Location) -> Iterator[None]:
    """On disk this refuses a second run at once. Many shared filesystems apply it to one machine only."""
    lock = None if out.is_remote else FileLock((out / "records" / "lock").path)
    try:
        if lock:
            lock.acquire(timeout=1)
    except Timeout:
        raise _taken(out, LeaseFile(out).read()) from None
    except (NotImplementedError, OSError):  # a filesystem without locks, where the lease has to do
        lock = None
    try:
        yield
    finally:
        if lock:
            lock.release()


def _is_held_by(seen: Sighting | None, token: str | None) -> bool:
    return seen is not None and seen.holder.token == token


def _taken(out: Location, seen: Sighting | None) -> InputError:
    where = f" (process {seen.holder.pid} on {seen.holder.host})" if seen else ""
    return InputError(
        f"Another run is writing to {out}{where}. Wait for it, stop it, or choose another --out."
    )


def _marker(run: Run) -> Location:
    return run.location / "records" / "cropsweep"
