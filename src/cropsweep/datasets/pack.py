"""Decoded, reduced images in one Arrow file that every trial on a node maps into memory."""

import hashlib
import json
import shutil
import uuid
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import FileLock

from cropsweep import cache
from cropsweep.datasets.samples import Shape
from cropsweep.errors import InputError
from cropsweep.storage import cache_folder, whole_file

# Raise this when the layout, or the pixels that a file decodes to, change. It is part of a pack's name.
FORMAT = 1
BATCH_BYTES = 16 << 20

_SHAPE = pa.struct(
    {
        "label": pa.string(),
        "box": pa.list_(pa.float64()),
        "polygons": pa.list_(pa.list_(pa.float32())),
        "rle": pa.string(),
        "crowd": pa.bool_(),
    }
)
_SCHEMA = pa.schema(
    {
        "height": pa.int32(),
        "width": pa.int32(),
        "deep": pa.bool_(),
        "pixels": pa.large_binary(),
        "shapes": pa.list_(_SHAPE),
    },
    metadata={"format": str(FORMAT)},
)


class Pack:
    """Reads a pack by row. Only the pages that are touched enter memory."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        try:
            reader = pa.ipc.open_file(pa.memory_map(str(path)))
            self._batches = [reader.get_batch(number) for number in range(reader.num_record_batches)]
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"The pack {path} is missing or damaged. Delete it and run again.") from error
        if (reader.schema.metadata or {}).get(b"format") != str(FORMAT).encode():
            raise InputError(f"{path} was packed by another version of cropsweep. Use one on all nodes.")
        self._starts = [0, *accumulate(len(batch) for batch in self._batches)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        # Another process maps the file itself instead of receiving the pixels.
        return Pack, (self.path,)

    def pixels(self, row: int) -> np.ndarray:
        """A read-only (height, width, 3) view, uint8 or uint16."""
        batch, at = self._find(row)
        height, width, deep = (batch.column(name)[at].as_py() for name in ("height", "width", "deep"))
        # Indexing the column would copy the image, so its buffers are read directly.
        _, offsets, content = batch.column("pixels").buffers()
        start = int(np.frombuffer(offsets, np.int64, 1, 8 * at)[0])
        values = np.frombuffer(content, np.uint16 if deep else np.uint8, height * width * 3, start)
        return values.reshape(height, width, 3)

    def shapes(self, row: int) -> list[Shape]:
        batch, at = self._find(row)
        return [
            Shape(
                label=shape["label"].as_py(),
                box=tuple(shape["box"].as_py()),
                polygons=[polygon.values.to_numpy().reshape(-1, 2).copy() for polygon in shape["polygons"]],
                rle=json.loads(shape["rle"].as_py()),
                crowd=shape["crowd"].as_py(),
            )
            for shape in batch.column("shapes")[at]
        ]

    def _find(self, row: int) -> tuple[pa.RecordBatch, int]:
        if not 0 <= row < len(self):
            raise IndexError(f"row {row} is outside a pack of {len(self)} images")
        number = bisect_right(self._starts, row) - 1
        return self._batches[number], int(row) - self._starts[number]


def shapes_digest(shapes: Sequence[Shape]) -> str:
    if not shapes:
        return ""
    digest = hashlib.sha256()
    for shape in shapes:
        lengths = [len(polygon) for polygon in shape.polygons]
        fields = [shape.label, [float(edge) for edge in shape.box], lengths, shape.rle, bool(shape.crowd)]
        digest.update(json.dumps(fields, sort_keys=True).encode())
        for polygon in shape.polygons:
            digest.update(polygon.astype(np.float32).tobytes())
    return digest.hexdigest()[:32]


def pack_path(contents: Iterable[tuple[str, Sequence[Shape]]], height: int, width: int) -> Path:
    """Where the pack of these rows (each an image's digest and its shapes) is kept. It counts as in use."""
    name = hashlib.sha256(f"{FORMAT} {height} {width}".encode())
    for digest, shapes in contents:
        name.update(f" {digest}:{shapes_digest(shapes)}".encode())
    return cache.hold(cache_folder("packs") / f"{name.hexdigest()[:24]}.arrow")


@contextmanager
def draft_pack() -> Iterator[Path]:
    """A path for a pack that has no name yet. The drafts of killed runs are removed first."""
    packs = cache_folder("packs")
    for other in packs.glob(".draft-*/"):
        # A draft's lock ends with its process. Timeout, an OSError, means that it is still being written.
        with suppress(OSError), _holding(other):
            pass
    folder = packs / f".draft-{uuid.uuid4().hex[:12]}"
    cache.trim()
    with _holding(folder):
        yield folder / "draft.arrow"
    cache.trim()


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    """Lock a draft's folder, and remove it afterwards."""
    lock = folder.with_name(f"{folder.name}.lock")
    held = FileLock(lock).acquire(timeout=0)
    try:
        with held:
            yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # Windows refuses while another run tries the lock
            lock.unlink()


def write_pack(path: Path, rows: Iterable[tuple[np.ndarray, Sequence[Shape]]]) -> None:
    """Write rows as they come, holding one batch at a time."""
    try:
        with (
            whole_file(path) as scratch,
            scratch.open("wb") as sink,
            pa.ipc.new_file(sink, _SCHEMA) as writer,
        ):
            batch, size = [], 0
            for pixels, shapes in rows:
                batch.append(_stored_row(pixels, shapes))
                size += pixels.nbytes
                if size >= BATCH_BYTES:
                    writer.write_batch(pa.RecordBatch.from_pylist(batch, _SCHEMA))
                    batch, size = [], 0
            if batch:
                writer.write_batch(pa.RecordBatch.from_pylist(batch, _SCHEMA))
    except OSError as error:
        raise InputError(
            f"The packed images cannot be written to {path.parent}: {error.strerror or error}. "
            "Free some disk space, or set CROPSWEEP_CACHE to a folder on a larger disk."
        ) from error


def _stored_row(pixels: np.ndarray, shapes: Sequence[Shape]) -> dict[str, object]:
    return {
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "deep": pixels.dtype == np.uint16,
        # An even length keeps any 16-bit image that follows aligned.
        "pixels": pixels.tobytes() + bytes(pixels.nbytes % 2),
        "shapes": [
            {
                "label": shape.label,
                "box": [float(edge) for edge in shape.box],
                "polygons": [polygon.astype(np.float32).ravel() for polygon in shape.polygons],
                "rle": json.dumps(shape.rle, sort_keys=True),
                "crowd": bool(shape.crowd),
            }
            for shape in shapes
        ],
    }
