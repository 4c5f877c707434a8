"""Lay two aligned thumbnails over each other and measure whether they show the same thing throughout."""

from dataclasses import dataclass

import numpy as np

from cropsweep.datasets.copies.signature import Signature

_WINDOW = (9, 9)
# Energies are local variances of fine detail, in squared grey levels.
_FAINT_ENERGY = 1.5
_MAX_NOISE_ENERGY = 3.0


@dataclass(frozen=True)
class Overlay:
    overlap: float  # the share of the smaller view that both show
    coverage: float  # the share of the larger view that both show
    agreement: float  # the mean local correlation, where either has detail
    conflict: float  # the share of that detail that does not correlate
    clash: float  # the area, in pixels, where strong detail in one is missing from the other


def overlay(first: Signature, second: Signature, matrix: np.ndarray) -> Overlay:
    """Compare small windows of fine detail, each counting about the same however strong its contrast.

    One correlation over the whole image would be decided by the outline of a leaf or the print on a ruler.
    """
    import cv2

    area_ratio = abs(float(np.linalg.det(matrix[:, :2])))
    # Compare at the coarser of the two resolutions.
    if area_ratio > 1:
        first, second, matrix, area_ratio = second, first, cv2.invertAffineTransform(matrix), 1 / area_ratio
    size = second.thumbnail.shape[::-1]
    moved: np.ndarray = first.thumbnail.astype(np.float32)
    if area_ratio < 0.8:
        moved = cv2.GaussianBlur(moved, (0, 0), 0.5 * np.sqrt(1 / area_ratio - 1))
    moved = cv2.warpAffine(moved, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    shared = cv2.warpAffine(first.content, matrix, size, flags=cv2.INTER_NEAREST) & second.content
    views = np.count_nonzero(first.content) * area_ratio, np.count_nonzero(second.content)
    shared_area = np.count_nonzero(shared)
    shared = cv2.erode(shared, np.ones((3, 3), np.uint8), borderValue=0)
    if not shared[::2, ::2].any():
        return Overlay(0, 0, 0, 1, 0)

    one, other = _fine_detail([moved, second.thumbnail], shared)
    inside = shared[::2, ::2] > 0
    one_energy, other_energy, joint = (
        cv2.blur(product, _WINDOW)[::2, ::2][inside] for product in (one * one, other * other, one * other)
    )
    correlation = joint / np.sqrt(np.maximum(one_energy * other_energy, 1e-6))
    energy = np.maximum(one_energy, other_energy)
    # Added noise leaves something unexplained everywhere; a different subject does so only in places.
    unexplained = energy * (1 - np.maximum(correlation, 0) ** 2)
    noise = min(float(np.partition(unexplained, len(energy) // 4)[len(energy) // 4]), _MAX_NOISE_ENERGY)
    floor = _FAINT_ENERGY + 3 * noise
    weights = (energy / (energy + floor)) ** 3 + 1e-9
    weights /= weights.sum()
    return Overlay(
        overlap=shared_area / min(views),
        coverage=shared_area / max(views),
        agreement=float((weights * correlation).sum()),
        conflict=float(weights[correlation < 0.5].sum()),
        clash=4.0 * np.count_nonzero((correlation < 0.5) & (energy > 5 * floor)),
    )


def _fine_detail(images: list[np.ndarray], mask: np.ndarray) -> list[np.ndarray]:
    """A band-pass filter that reads only the pixels under `mask`, so that the mask's edge adds no detail."""
    import cv2

    def blurred(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cv2.GaussianBlur(image, (5, 5), 0.9), cv2.GaussianBlur(image, (11, 11), 2.0)

    inside = mask.astype(np.float32)
    fine_scale, coarse_scale = (inside / (each + 1e-6) for each in blurred(inside))
    return [
        fine * fine_scale - coarse * coarse_scale for fine, coarse in (blurred(i * inside) for i in images)
    ]
