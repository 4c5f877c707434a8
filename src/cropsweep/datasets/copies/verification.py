"""Judge one aligned pair of images, and say in words how they differ."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cropsweep.datasets.copies.alignment import Alignment
from cropsweep.datasets.copies.overlay import Overlay, overlay
from cropsweep.datasets.copies.signature import Signature

# With fewer keypoints an image is a few simple shapes, which another image can share by chance.
_PLAIN_KEYPOINTS = 30
_MANY_POINTS = 8


class Verdict(IntEnum):
    SHARED_OBJECT = 1  # part of the images is the same and much is not
    BLEMISHED = 2  # the same but for a small patch: a stamp on a copy, or another seedling in the same pot
    SMALL_OVERLAP = (
        3  # the same in a strip: two crops of one photo, or a ruler above one leaf and below another
    )
    SAME_OVERLAP = 4  # the same wherever they overlap
    SAME_FRAME = 5  # the same, and they overlap nearly everywhere


@dataclass(frozen=True)
class Match:
    first: int
    second: int
    verdict: Verdict
    points: np.ndarray  # as in Alignment
    area_ratio: float  # the area of what the first image shows over that of the second
    detail: str


def judge(first: Signature, second: Signature, alignment: Alignment) -> Verdict | None:
    """What the aligned images have in common; None if nothing."""
    seen = overlay(first, second, alignment.matrix)
    points = len(alignment.points)
    if min(len(first.keypoints), len(second.keypoints)) < _PLAIN_KEYPOINTS and points < _MANY_POINTS:
        same_colour = np.allclose(first.colour, second.colour, rtol=0.02, atol=1)
        same = same_colour and seen.coverage > 0.9 and seen.agreement > 0.95 and not seen.clash
        return Verdict.SAME_FRAME if same else None
    if seen.overlap > 0.4 and seen.agreement > 0.75 and seen.conflict < 0.12:
        return _degree_of_sameness(seen)
    return Verdict.SHARED_OBJECT if points >= _MANY_POINTS and seen.clash else None


def _degree_of_sameness(seen: Overlay) -> Verdict:
    if seen.clash > 24 or seen.conflict > 0.08:
        return Verdict.BLEMISHED
    if seen.overlap < 0.65:
        return Verdict.SMALL_OVERLAP
    return Verdict.SAME_FRAME if seen.coverage > 0.9 else Verdict.SAME_OVERLAP


def explain(first: Signature, second: Signature, alignment: Alignment) -> str:
    """How to get the second image from the first, such as "mirrored, rotated 37°, 82 matching points"."""
    first_scale, second_scale = (
        np.divide((each.width, each.height), each.thumbnail.shape[::-1]) for each in (first, second)
    )
    linear = alignment.matrix[:, :2] * second_scale[:, None] / first_scale
    words = []
    if np.linalg.det(linear) < 0:
        words.append("mirrored")
        linear = linear * [-1, 1]
    if angle := round(np.degrees(np.arctan2(linear[0, 1] - linear[1, 0], np.trace(linear)))) % 360:
        words.append(f"rotated {angle}°")
    most, least = np.linalg.svd(linear, compute_uv=False)
    if most / least > 1.05:
        words.append("stretched")
    elif abs(most - 1) > 0.03:
        words.append(f"scaled ×{most:.2f}")
    points = len(alignment.points)
    return ", ".join([*words, f"{points} matching points" if points else "same frame"])
