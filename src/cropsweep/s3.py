"""Objects on S3. Large ones move in parts, several at a time, and each part is retried alone."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cropsweep.errors import InputError, Unavailable
from cropsweep.s3_requests import Refused, request, split
from cropsweep.threads import in_parallel

PART_BYTES = 16 << 20
_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 8
# However many files are being sent, only so many parts are in memory.
_room_for_part = threading.BoundedSemaphore(2 * _PARTS_AT_ONCE)


class S3Object:
    def __init__(self, uri: str, before_write: Callable[[], None] = lambda: None) -> None:
        self._uri, self._before_write = uri, before_write
        self._bucket, self._key = split(uri)
        self._address = {"Bucket": self._bucket, "Key": self._key}

    def endpoint(self) -> str:
        return request(self._uri, lambda client: client.meta.endpoint_url)

    def exists(self) -> bool:
        return self.size() is not None or any(self.listed("/", page_size=1))

    def size(self) -> int | None:
        return self._if_there(lambda client: client.head_object(**self._address)["ContentLength"])

    def read(self) -> bytes | None:
        def get(client: Any) -> bytes | None:
            answer = client.get_object(**self._address)
            content = answer["Body"].read()
            return None if answer.get("ETag") == '""' else content  # SeaweedFS's answer for a folder

        return self._if_there(get)

    def below(self) -> list[tuple[str, int, int]]:
        # A key that ends in a slash is a folder's marker, and one with an empty step is no path.
        return [found for found in self.listed("/") if all(found[0].split("/"))]

    def listed(self, suffix: str, page_size: int = 1000) -> Iterator[tuple[str, int, int]]:
        """The rest of each key that starts with this one and `suffix`, with its size and time."""
        prefix = self._key + suffix if self._key else ""
        query = {"Bucket": self._bucket, "Prefix": prefix, "MaxKeys": page_size}
        while True:
            page = request(self._uri, lambda client: client.list_objects_v2(**query))
            for found in page.get("Contents", []):
                modified_ns = round(found["LastModified"].timestamp() * 1000) * 10**6
                yield found["Key"][len(prefix) :], found["Size"], modified_ns
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def write(self, content: bytes) -> None:
        self._change("put_object", Body=content)

    def delete(self) -> None:
        self._change("delete_object")

    def upload(self, path: Path) -> None:
        size = path.stat().st_size
        if size <= PART_BYTES:
            with _room_for_part:
                self.write(path.read_bytes())
            return
        part_bytes = max(PART_BYTES, -(-size // _MOST_PARTS))
        upload = {"UploadId": self._change("create_multipart_upload")["UploadId"]}

        def send(number: int) -> dict[str, Any]:
            with _room_for_part, path.open("rb") as file:
                file.seek((number - 1) * part_bytes)
                answer = self._change("upload_part", PartNumber=number, Body=file.read(part_bytes), **upload)
            return {"PartNumber": number, "ETag": answer["ETag"]}

        try:
            parts = in_parallel(send, range(1, -(-size // part_bytes) + 1), _PARTS_AT_ONCE)
        except BaseException:
            with suppress(InputError, Unavailable):  # parts left behind are billed
                request(self._uri, lambda c: c.abort_multipart_upload(**self._address, **upload), True, True)
            raise
        try:
            self._change("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
        except Refused as error:
            # An earlier attempt may have got through although its answer did not.
            if not (error.is_missing and self.size() == size):
                raise

    def download(self, path: Path) -> bool:
        """Whether there was such an object."""

        def begin(client: Any) -> dict[str, Any]:
            answer = client.get_object(**self._address)
            with closing(answer["Body"]) as body, path.open("wb") as file:
                if answer["ContentLength"] <= PART_BYTES:
                    shutil.copyfileobj(body, file, 1 << 20)
            return answer

        if not (whole := self._if_there(begin)):
            return False

        def fetch(start: int, client: Any) -> None:
            span = f"bytes={start}-{start + PART_BYTES - 1}"
            answer = client.get_object(**self._address, Range=span, IfMatch=whole["ETag"])
            with closing(answer["Body"]) as body, path.open("r+b") as file:
                file.seek(start)
                shutil.copyfileobj(body, file, 1 << 20)

        if whole["ContentLength"] > PART_BYTES:
            starts = range(0, whole["ContentLength"], PART_BYTES)
            in_parallel(lambda start: request(self._uri, partial(fetch, start)), starts, _PARTS_AT_ONCE)
        return True

    def _if_there(self, attempt: Callable[[Any], Any]) -> Any:
        try:
            # A bucket is no object, but asking still shows whether it can be reached.
            return request(self._uri, attempt if self._key else lambda client: None)
        except Refused as error:
            if error.is_missing:
                return None
            raise

    def _change(self, operation: str, **arguments: Any) -> Any:
        def attempt(client: Any) -> Any:
            self._before_write()  # each time: another run may have taken over during the outage
            return getattr(client, operation)(**self._address, **arguments)

        return request(self._uri, attempt)
