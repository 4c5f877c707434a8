"""The transform that lays one image over another, from their keypoints."""

from dataclasses import dataclass

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.copies.signature import Signature

MIN_POINTS = 5
MAX_ZOOM = 3.5
_SEEDS = 48
_TOLERANCE = 1.5  # thumbnail pixels


@dataclass(frozen=True)
class Alignment:
    matrix: np.ndarray  # (2, 3), from the first thumbnail's pixels to the second's
    points: np.ndarray  # (N, 2, 2): where each matching point lies in the first and in the second


def align(first: Signature, second: Signature) -> Alignment | None:
    """The mirror, rotation, scale and shift that most matching keypoints agree on, if enough do."""
    if min(len(first.keypoints), len(second.keypoints)) < MIN_POINTS:
        return None
    similarity, needs_mirror = descriptors.compare(first.descriptors, second.descriptors)
    nearest = similarity.argmax(axis=1)
    rows = np.flatnonzero(similarity.argmax(axis=0)[nearest] == np.arange(len(nearest)))
    rows = rows[np.argsort(-similarity[rows, nearest[rows]], kind="stable")]
    source, target = first.keypoints[rows], second.keypoints[nearest[rows]]
    mirrored = needs_mirror[rows, nearest[rows]]

    every = np.arange(len(rows))
    agree = poses_agree(source, target, mirrored, every[:_SEEDS, None], every[None, :])
    seed = agree.sum(axis=1).argmax()
    chosen = agree[seed] | (every == seed)
    if chosen.sum() < MIN_POINTS:
        return None
    matrix = _fit(source[chosen, :2], target[chosen, :2], mirrored[seed])
    if matrix is None:
        return None
    zooms = np.linalg.svd(matrix[:, :2], compute_uv=False)
    if not 1 / MAX_ZOOM < zooms.min() <= zooms.max() < MAX_ZOOM:
        return None
    misses = np.linalg.norm(source[:, :2] @ matrix[:, :2].T + matrix[:, 2] - target[:, :2], axis=1)
    points = np.stack([source[:, :2], target[:, :2]], axis=1)[misses < _TOLERANCE]
    # SIFT lists a point once for each of its directions.
    points = points[np.unique(points[:, 0, 0] + 1j * points[:, 0, 1], return_index=True)[1]]
    return Alignment(matrix, points) if len(points) >= MIN_POINTS else None


def poses_agree(
    source: np.ndarray, target: np.ndarray, mirrored: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Whether the transform that match `first` implies also explains match `second`, some way off."""
    sign = np.where(mirrored, -1, 1).astype(np.float32)
    origins = source[:, 0] + 1j * sign * source[:, 1]
    ends = target[:, 0] + 1j * target[:, 1]
    turns = target[:, 2] / source[:, 2] * np.exp(1j * (target[:, 3] - sign * source[:, 3]))
    step = ends[second] - ends[first]
    miss = np.abs(step - turns[first] * (origins[second] - origins[first]))
    return (
        (mirrored[first] == mirrored[second])
        & (np.abs(turns[second] - turns[first]) < 0.35 * np.abs(turns[first]))
        & (miss < 0.25 * np.abs(step))
    )


def _fit(source: np.ndarray, target: np.ndarray, mirrored: bool) -> np.ndarray | None:
    """A similarity transform by RANSAC, or an affine one where stretching explains many more points."""
    import cv2

    mirror = np.array([1, -1 if mirrored else 1, 1], np.float32)
    source = source * mirror[:2]
    matrix, inliers = cv2.estimateAffinePartial2D(source, target, None, cv2.RANSAC, _TOLERANCE / 1.5, 50)
    if matrix is None:
        return None
    if len(source) >= 10 and inliers.mean() < 0.8:
        affine, affine_inliers = cv2.estimateAffine2D(source, target, None, cv2.RANSAC, _TOLERANCE / 1.5, 50)
        if affine is not None and affine_inliers.sum() >= max(8, 1.25 * inliers.sum()):
            matrix = affine
    return matrix * mirror
