"""The transform that lays one image over another, from their keypoints."""

from dataclasses import dataclass

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.copies.candidates import poses_agree
from cropsweep.datasets.copies.signature import Signature

MIN_POINTS = 4
MAX_ZOOM = 3.5
_MATCHES = 48
_TOLERANCE = 1.5  # thumbnail pixels


@dataclass(frozen=True)
class Alignment:
    matrix: np.ndarray  # (2, 3), from the first thumbnail's pixels to the second's
    points: int


def align(first: Signature, second: Signature) -> Alignment | None:
    """The mirror, rotation, scale and shift that most matching keypoints agree on, if enough do."""
    import cv2

    if min(len(first.keypoints), len(second.keypoints)) < MIN_POINTS:
        return None
    similarity, needs_mirror = descriptors.compare(first.descriptors, second.descriptors)
    nearest = similarity.argmax(axis=1)
    rows = np.flatnonzero(similarity.argmax(axis=0)[nearest] == np.arange(len(nearest)))
    rows = rows[np.argsort(-similarity[rows, nearest[rows]], kind="stable")[:_MATCHES]]
    source, target = first.keypoints[rows], second.keypoints[nearest[rows]]
    mirrored = needs_mirror[rows, nearest[rows]]
    every = np.arange(len(rows))
    agree = poses_agree(source, target, mirrored, every[:, None], every[None, :])
    seed = agree.sum(axis=1).argmax()
    chosen = agree[seed] | (every == seed)
    if chosen.sum() < MIN_POINTS:
        return None
    mirror = np.array([1, -1 if mirrored[seed] else 1, 1], np.float32)
    matrix, inliers = cv2.estimateAffinePartial2D(
        source[chosen, :2] * mirror[:2], target[chosen, :2], ransacReprojThreshold=_TOLERANCE, maxIters=50
    )
    if matrix is None or not 1 / MAX_ZOOM < np.hypot(*matrix[0, :2]) < MAX_ZOOM:
        return None
    # SIFT lists a point once for each of its directions.
    points = len(set(map(tuple, source[chosen][inliers.ravel() > 0, :2].tolist())))
    return Alignment(matrix * mirror, points) if points >= MIN_POINTS else None
