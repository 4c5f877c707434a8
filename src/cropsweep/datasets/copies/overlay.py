"""Lay two aligned thumbnails over each other and measure whether they show the same thing throughout."""

from dataclasses import dataclass

import numpy as np

from cropsweep.datasets.copies.signature import Signature


@dataclass(frozen=True)
class Overlay:
    overlap: float  # the share of the smaller image that both show
    agreement: float
    conflict: float
    textured: float

    @property
    def confirms(self) -> bool:
        return self.overlap > 0.4 and self.agreement > 0.8 and self.conflict < 0.05


def overlay(first: Signature, second: Signature, matrix: np.ndarray) -> Overlay:
    import cv2

    zoom = np.sqrt(abs(np.linalg.det(matrix[:, :2])))
    if zoom > 1:
        first, second, matrix, zoom = second, first, cv2.invertAffineTransform(matrix), 1 / zoom
    size = second.thumbnail.shape[::-1]
    moved = first.thumbnail.astype(np.float32)
    if zoom < 0.9:
        moved = cv2.GaussianBlur(moved, (0, 0), 0.5 * np.sqrt(zoom**-2 - 1))
    moved = cv2.warpAffine(moved, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    shared = cv2.warpAffine(first.content, matrix, size, flags=cv2.INTER_NEAREST) & second.content
    overlap = shared.sum() / min(first.content.sum() * zoom**2, second.content.sum())
    shared = cv2.erode(shared, np.ones((3, 3), np.uint8), borderValue=0)
    if shared.sum() < 100:
        return Overlay(0, 0, 1, 0)
    x, y, w, h = cv2.boundingRect(shared)
    box = np.s_[y : y + h, x : x + w]
    mask = shared[box].astype(np.float32)
    blur = lambda a, s: cv2.GaussianBlur(a, (0, 0), s)
    fine, coarse = blur(mask, 0.8) + 1e-6, blur(mask, 2.0) + 1e-6
    a, b = (
        (blur(i * mask, 0.8) / fine - blur(i * mask, 2.0) / coarse) * mask
        for i in (moved[box], second.thumbnail[box])
    )
    aa, bb, ab = (cv2.blur(p, (9, 9))[::2, ::2][shared[box][::2, ::2] > 0] for p in (a * a, b * b, a * b))
    corr = ab / np.sqrt(aa * bb + 1e-6)
    energy = np.maximum(aa, bb)
    weight = energy / (energy + 2.0)
    weight **= 2
    total = weight.sum() + 1e-6
    return Overlay(
        overlap, (weight * corr).sum() / total, (weight * (corr < 0.5)).sum() / total, weight.mean()
    )
