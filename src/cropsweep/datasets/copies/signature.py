"""What is kept of an image: keypoints to align it by, and a thumbnail to confirm the alignment with."""

import struct
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.copies.padding import content_mask

# Sizes are the side of a square of the same area, so that cost does not depend on an image's shape.
DETECTION_SIDE = 144
THUMBNAIL_SIDE = 128
MAX_KEYPOINTS = 128

_HEADER = struct.Struct("<IIIfffI")  # width, height, checksum, colour, number of keypoints


@dataclass
class Signature:
    width: int
    height: int
    checksum: int  # of the pixels, so that equal signatures mean equal images even when they are blank
    colour: tuple[float, ...]  # mean red, green and blue
    keypoints: np.ndarray  # (N, 4) float32: x, y and size in thumbnail pixels, and angle in radians
    descriptors: np.ndarray  # (N, descriptors.LENGTH) int8
    encoded_thumbnail: bytes

    @cached_property
    def thumbnail(self) -> np.ndarray:
        import cv2

        decoded = cv2.imdecode(np.frombuffer(self.encoded_thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE)
        return np.asarray(decoded)

    @cached_property
    def content(self) -> np.ndarray:
        return content_mask(self.thumbnail)

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(self.width, self.height, self.checksum, *self.colour, len(self.keypoints))
        keypoints = self.keypoints.astype("<f2").tobytes()
        return header + keypoints + self.descriptors.tobytes() + self.encoded_thumbnail

    @classmethod
    def from_bytes(cls, data: bytes) -> "Signature":
        width, height, checksum, *colour, count = _HEADER.unpack_from(data)
        keypoints = np.frombuffer(data, "<f2", count * 4, _HEADER.size).reshape(count, 4)
        offset = _HEADER.size + keypoints.nbytes
        vectors = np.frombuffer(data, np.int8, count * descriptors.LENGTH, offset).reshape(
            count, descriptors.LENGTH
        )
        encoded = bytes(data[offset + vectors.size :])
        return cls(width, height, checksum, tuple(colour), keypoints.astype(np.float32), vectors, encoded)


def describe(pixels: np.ndarray) -> bytes:
    """The signature of an upright uint8 RGB image of any size. Deterministic and thread-safe."""
    import cv2

    pixels = np.ascontiguousarray(pixels)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    thumbnail = _resize(grey, THUMBNAIL_SIDE)
    detected_in = _resize(grey, DETECTION_SIDE)
    keypoints, histograms = _detect(detected_in)
    scale = np.divide(thumbnail.shape[::-1], detected_in.shape[::-1])
    keypoints[:, :2] = (keypoints[:, :2] + 0.5) * scale - 0.5
    keypoints[:, 2] *= scale.mean()
    encoded = cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
    height, width = grey.shape
    colour = cv2.mean(pixels)[:3]
    vectors = descriptors.compress(histograms)
    return Signature(
        width, height, zlib.crc32(pixels.data), tuple(colour), keypoints, vectors, encoded
    ).to_bytes()


def _resize(grey: np.ndarray, side: int) -> np.ndarray:
    """Resize to about side² pixels, and stretch the contrast so that dim images keep their detail."""
    import cv2

    scale = side / np.sqrt(grey.size)
    width, height = (min(max(round(length * scale), 16), 8 * side) for length in grey.shape[::-1])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(grey, (width, height), interpolation=interpolation)
    low, high = float(resized.min()), float(resized.max())
    gain = min(255 / max(high - low, 1), 4)
    return cv2.convertScaleAbs(resized, alpha=gain, beta=-low * gain)


def _detect(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import cv2

    # The contrast threshold is a quarter of the usual one, because healthy leaves are smooth.
    sift = cv2.SIFT.create(4 * MAX_KEYPOINTS, 3, 0.01, 10, 1.6, enable_precise_upscale=True)
    found, histograms = sift.detectAndCompute(grey, cv2.erode(content_mask(grey), np.ones((5, 5), np.uint8)))
    if not found:
        return np.empty((0, 4), np.float32), np.empty((0, 128), np.float32)
    table = np.array([(*point.pt, point.size, point.angle, point.response) for point in found], np.float32)
    table[:, 3] = np.radians(table[:, 3])
    # Large keypoints survive rescaling, noise and blur better than small ones.
    kept = _spread_out(table[:, :2], table[:, 4] * table[:, 2])[:MAX_KEYPOINTS]
    return table[kept, :4], histograms[kept]


def _spread_out(positions: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Order keypoints by strength, discounting crowded ones, so that a ruler cannot take every place."""
    order = np.argsort(-strengths, kind="stable")
    x, y = positions[order].T
    near = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 < (DETECTION_SIDE / 9) ** 2
    stronger_neighbours = np.tril(near, -1).sum(axis=1)
    return order[np.argsort(-np.sqrt(strengths[order]) / (2 + stronger_neighbours), kind="stable")]
