"""The one pass over the pixels: all that the audit and the pack need from each distinct image."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from cropsweep import images
from cropsweep.datasets import copies, memo
from cropsweep.datasets.parallel import map_in_threads, one_thread_per_call
from cropsweep.datasets.scan import ImageFile, stamp_of
from cropsweep.errors import InputError

Progress = Callable[[str, int, int], None]

# Raise this when decoding, or anything that `_measure` keeps, changes.
REVISION = 1
THUMBNAIL_SIDE = 160
_IMAGES_PER_SAVE = 64


@dataclass(frozen=True, slots=True)
class Facts:
    unreadable: str | None = None  # the reason
    deep_range: Sequence[float] | None = None  # lowest and highest value, for a 16-bit image
    border: Sequence[int] = ()  # the mean colour of four edges and four corners


def recall_facts(digests: Sequence[str]) -> dict[str, Facts]:
    """The facts of those images that an earlier pass has seen."""
    entries = memo.recall(_key("facts", digest) for digest in digests)
    return {
        digest: Facts(**json.loads(entry)) for digest, entry in zip(digests, entries, strict=True) if entry
    }


def recall_thumbnails(digests: Sequence[str]) -> list[bytes]:
    return _recall_all("thumbnail", digests)


def recall_signatures(digests: Sequence[str]) -> list[bytes]:
    return _recall_all("signature", digests)


def find_copy_pairs(digests: Sequence[str], progress: Progress) -> list[tuple[int, int, str]]:
    """Pairs of indices into the distinct, sorted `digests`, each with the evidence for it."""
    key = _key("copies", hashlib.sha256("".join(digests).encode()).hexdigest())
    [entry] = memo.recall([key])
    if entry is None:

        def searched(done: int) -> None:
            progress("Finding copies", done, len(digests))

        found = copies.find_copies(recall_signatures(digests), searched)
        searched(len(digests))
        entry = json.dumps([(int(pair.first), int(pair.second), pair.detail) for pair in found]).encode()
        memo.remember({key: entry})
    return [(first, second, detail) for first, second, detail in json.loads(entry)]


def read_images(
    files: Sequence[ImageFile], facts: dict[str, Facts], size: tuple[int, int] | None, progress: Progress
) -> Iterator[tuple[str, np.ndarray]]:
    """Decode each file, adding to `facts` where it lacks the image.

    With a `size` (height, width), yield the digest and fitted pixels of each readable image, in order.
    """

    def readings() -> Iterator[_Reading]:
        if files:  # or else OpenCV need not be imported
            with one_thread_per_call():
                yield from map_in_threads(lambda file: _read(file, size, file.digest not in facts), files)

    unsaved: dict[str, bytes] = {}
    for done, (file, reading) in enumerate(zip(files, readings(), strict=True), start=1):
        if reading.facts is not None:
            facts[file.digest] = reading.facts
        if reading.facts is not None and reading.lasting:
            unsaved[_key("facts", file.digest)] = json.dumps(asdict(reading.facts)).encode()
            unsaved[_key("signature", file.digest)] = reading.signature
            unsaved[_key("thumbnail", file.digest)] = reading.thumbnail
        # Saving as it goes bounds the memory, and lets an interrupted audit carry on.
        if unsaved and (done % _IMAGES_PER_SAVE == 0 or done == len(files)):
            memo.remember(unsaved)
            unsaved.clear()
        progress("Reading images", done, len(files))
        if reading.fitted is not None:
            yield file.digest, reading.fitted


@dataclass
class _Reading:
    facts: Facts | None = None
    signature: bytes = b""
    thumbnail: bytes = b""
    fitted: np.ndarray | None = None
    lasting: bool = True  # whether the facts follow from the content alone


def _read(file: ImageFile, size: tuple[int, int] | None, measure: bool) -> _Reading:
    path = file.sample.path
    side = images.decode_side(*size) if size else images.ANALYSIS_SIDE
    try:
        pixels = images.decode(path, side)
        reading = _Reading()
        if measure:
            # Facts must depend on the file alone. A large pack may get a finer decoding of a large
            # JPEG than the analysis does, and only then is the file decoded twice.
            same = side == images.ANALYSIS_SIDE or pixels.size == 3 * images.decoded_area(
                path, images.ANALYSIS_SIDE
            )
            reading = _measure(pixels if same else images.decode(path, images.ANALYSIS_SIDE))
        if size:
            reading.fitted = images.fit(pixels, *size)
    except images.UnreadableImage as error:
        if not measure:
            raise InputError(
                f"{path} can no longer be read: {error.reason}. Run the command again."
            ) from error
        # A system error, as from a network drive that dropped out, may be gone by the next run.
        reading = _Reading(Facts(unreadable=error.reason), lasting=not getattr(error.__cause__, "errno", 0))
    # Results are kept under the digest, so they must come from the content that gave it.
    if stamp_of(path) != file.stamp:
        raise InputError(f"{path} changed while it was being read. Run again once the dataset is at rest.")
    return reading


def _measure(pixels: np.ndarray) -> _Reading:
    from PIL import Image

    deep_range = None
    if pixels.dtype == np.uint16:
        lowest, highest = deep_range = float(pixels.min()), float(pixels.max())
        levels = (np.arange(1 << 16) - lowest) * (255 / max(highest - lowest, 1))
        pixels = levels.clip(0, 255).round().astype(np.uint8)[pixels]
    small = images.fit(pixels, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    thumbnail = io.BytesIO()
    Image.fromarray(small).save(thumbnail, "JPEG", quality=80)
    facts = Facts(deep_range=deep_range, border=_border_colours(small))
    return _Reading(facts, copies.describe(pixels), thumbnail.getvalue())


def _border_colours(pixels: np.ndarray) -> list[int]:
    import cv2

    depth = max(1, min(pixels.shape[:2]) // 25)
    start, end, whole = slice(depth), slice(-depth, None), slice(None)
    patches = [pixels[rows, columns] for rows in (start, end, whole) for columns in (start, end, whole)]
    return [round(3 * total / patch.size) for patch in patches[:-1] for total in cv2.sumElems(patch)[:3]]


def _key(kind: str, digest: str) -> str:
    return f"{kind}/{REVISION}.{copies.REVISION}/{digest}"


def _recall_all(kind: str, digests: Sequence[str]) -> list[bytes]:
    entries = [entry for entry in memo.recall(_key(kind, digest) for digest in digests) if entry is not None]
    if len(entries) < len(digests):
        raise InputError("The cache was emptied during the audit. Run the command again.")
    return entries
