"""The transform that lays one image over another, from their keypoints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.copies.signature import MAX_KEYPOINTS, Signature

MIN_POINTS = 5
MAX_ZOOM = 3.5
_SEEDS = 48
_TOLERANCE = 1.5  # thumbnail pixels


@dataclass(frozen=True)
class Alignment:
    matrix: np.ndarray  # (2, 3), from the first thumbnail's pixels to the second's
    points: np.ndarray  # (N, 2, 2): where each matching point lies in the first and in the second


def align(pairs: Sequence[tuple[Signature, Signature]]) -> Iterator[Alignment | None]:
    """For each pair, the mirror, rotation, scale and shift that most matching keypoints agree on, if any."""
    source, target, mirrored, counts = _mutual_matches(pairs)
    every = np.arange(mirrored.size).reshape(mirrored.shape)
    matches = source.reshape(-1, 4), target.reshape(-1, 4), mirrored.ravel()
    agree = poses_agree(*matches, every[:, :_SEEDS, None], every[:, None, :])
    real = np.arange(mirrored.shape[1]) < counts[:, None]
    agree &= real[:, :_SEEDS, None] & real[:, None, :]
    seeds = agree.sum(axis=2, dtype=np.uint8).argmax(axis=1)
    numbers = np.arange(len(pairs))
    chosen = agree[numbers, seeds]
    chosen[numbers, seeds] = True
    for pair, agreeing in enumerate(chosen.sum(axis=1).tolist()):
        if agreeing < MIN_POINTS:
            yield None
            continue
        points = np.stack([source[pair, :, :2], target[pair, :, :2]], axis=1)
        matrix = _fit(points[chosen[pair], 0], points[chosen[pair], 1], mirrored[pair, seeds[pair]])
        yield None if matrix is None else _supported(matrix, points[real[pair]])


def _mutual_matches(pairs: Sequence[tuple[Signature, Signature]]) -> tuple[np.ndarray, ...]:
    """Keypoints that are each other's nearest, most similar first, in a padded row per pair.

    Returns those of the first image, those of the second, which need a mirror, and how many are real.
    """
    keypoints = np.ones((2, len(pairs), MAX_KEYPOINTS, 4), np.float32)
    vectors = np.zeros((2, len(pairs), MAX_KEYPOINTS, descriptors.LENGTH), np.int8)
    for number, pair in enumerate(pairs):
        for side, each in enumerate(pair):
            keypoints[side, number, : len(each.keypoints)] = each.keypoints
            vectors[side, number, : len(each.keypoints)] = each.descriptors
    similarity = descriptors.compare(*vectors)
    for number, (first, second) in enumerate(pairs):
        similarity[number, len(first.keypoints) :] = similarity[number, :, len(second.keypoints) :] = -np.inf
    numbers, rows = np.ogrid[: len(pairs), :MAX_KEYPOINTS]
    nearest = similarity.argmax(axis=2)
    best = np.where(
        similarity.argmax(axis=1)[numbers, nearest] == rows, similarity[numbers, rows, nearest], -np.inf
    )
    counts = np.isfinite(best).sum(axis=1)
    own = np.argsort(-best, kind="stable")[:, : max(1, counts.max())]
    other = nearest[numbers, own]
    mirrored = descriptors.need_mirror(vectors[0, numbers, own], vectors[1, numbers, other])
    return keypoints[0, numbers, own], keypoints[1, numbers, other], mirrored, counts


def _supported(matrix: np.ndarray, points: np.ndarray) -> Alignment | None:
    """The alignment, if it is plausible and explains enough of the matching points."""
    misses = np.linalg.norm(points[:, 0] @ matrix[:, :2].T + matrix[:, 2] - points[:, 1], axis=1)
    points = points[misses < _TOLERANCE]
    if len(points) < MIN_POINTS:
        return None
    # SIFT lists a point once for each of its directions.
    points = points[np.unique(points[:, 0, 0] + 1j * points[:, 0, 1], return_index=True)[1]]
    most, least = np.linalg.svd(matrix[:, :2], compute_uv=False)
    plausible = least > 1 / MAX_ZOOM and most < MAX_ZOOM
    return Alignment(matrix, points) if plausible and len(points) >= MIN_POINTS else None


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
