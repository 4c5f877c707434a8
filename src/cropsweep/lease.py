"""The file that names the run that holds an OUT. Its holder rewrites it every few seconds."""

from __future__ import annotations

import json
import os
import platform
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any

from cropsweep.disk import explained, whole_file
from cropsweep.s3_requests import Refused, request, split
from cropsweep.storage import Location


@dataclass(frozen=True)
class Holder:
    token: str = ""
    host: str = "an unknown machine"
    machine: str = ""
    pid: int = 0
    beat: int = 0

    @classmethod
    def this_process(cls) -> Holder:
        return cls(uuid.uuid4().hex, platform.node(), _machine(), os.getpid())

    @property
    def is_here(self) -> bool:
        return self.machine == _machine()

    def has_ended(self) -> bool:
        """True only where that is certain, which it never is for a process on another machine."""
        import psutil

        try:
            return self.is_here and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


@dataclass(frozen=True)
class Sighting:
    holder: Holder
    version: str
    age: float | None  # in seconds, where the store's own clock can tell


class LeaseFile:
    """With `once`, a request is not repeated, and raises Unavailable within seconds."""

    def __init__(self, out: Location, once: bool = False) -> None:
        self._file, self._once = out / "records" / "lease.json", once

    def read(self) -> Sighting | None:
        if not self._file.is_remote:
            content = self._file.read_if_there()
            return None if content is None else Sighting(_holder(content), content.hex(), None)

        def get(client: Any) -> Sighting:
            answer = client.get_object(**self._address)
            now = answer["ResponseMetadata"]["HTTPHeaders"].get("date")
            age = (parsedate_to_datetime(now) - answer["LastModified"]).total_seconds() if now else None
            return Sighting(_holder(answer["Body"].read()), answer["ETag"], age)

        try:
            return request(self._file.uri, get, True, self._once)
        except Refused as error:
            if error.is_missing:
                return None
            raise

    def replace(self, seen: Sighting | None, holder: Holder) -> None:
        """Write `holder` unless the file has changed since it was `seen`. Read it to learn which."""
        content = json.dumps({"format": 1, **asdict(holder)}).encode()
        if self._file.is_remote:
            self._put(content, {"IfMatch": seen.version} if seen else {"IfNoneMatch": "*"})
        elif seen:
            if self.read() == seen:
                with explained(self._file.path), whole_file(self._file.path) as scratch:
                    scratch.write_bytes(content)
        else:
            with explained(self._file.path), suppress(FileExistsError), self._file.path.open("xb") as file:
                file.write(content)

    def remove(self) -> None:
        if self._file.is_remote:
            request(self._file.uri, lambda client: client.delete_object(**self._address), True, self._once)
        else:
            self._file.path.unlink(missing_ok=True)

    @property
    def _address(self) -> dict[str, str]:
        return dict(zip(("Bucket", "Key"), split(self._file.uri), strict=True))

    def _put(self, content: bytes, condition: dict[str, str]) -> None:
        def put(client: Any) -> None:
            client.put_object(**self._address, Body=content, **condition)

        try:
            request(self._file.uri, put, True, self._once)
        except Refused as error:
            if condition and error.code == "NotImplemented":
                # Of two runs that both write, the one that is overwritten finds out and stops.
                self._put(content, {})
            elif not (error.is_conflict or error.is_missing):
                raise


def _holder(content: bytes) -> Holder:
    try:
        stored = json.loads(content)
        return Holder(**{name: type(default)(stored[name]) for name, default in asdict(Holder()).items()})
    except (ValueError, KeyError, TypeError):
        return Holder()


@cache
def _machine() -> str:
    """Equal where process ids mean the same. Containers on one host share its name but not its ids."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    if boot.exists():
        return f"{platform.node()} {boot.read_text().strip()} {Path('/proc/self/ns/pid').stat().st_ino}"
    return f"{platform.node()} {uuid.uuid5(uuid.NAMESPACE_OID, str(uuid.getnode()))}"
