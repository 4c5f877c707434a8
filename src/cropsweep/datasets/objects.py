"""An image's objects as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np


@dataclass(frozen=True)
class Objects:
    boxes: np.ndarray  # (n, 4): left, top, right, bottom
    labels: np.ndarray  # (n,) class indices
    scores: np.ndarray | None = None  # (n,) for objects that a model found
    masks: np.ndarray | None = None  # (n, side, side) from 0 to 1: a grid stretched over each box

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: np.ndarray) -> Objects:
        return replace(self, **{name: values[which] for name, values in self.arrays().items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {f.name: values for f in fields(self) if (values := getattr(self, f.name)) is not None}

    def scaled(self, width: float, height: float) -> Objects:
        return replace(self, boxes=self.boxes * np.array([width, height] * 2, np.float32))

    def confident(self, threshold: float | None) -> Objects:
        return self if self.scores is None else self[self.scores >= (threshold or 0)]


def concatenate(parts: Sequence[Objects]) -> Objects:
    arrays = [part.arrays() for part in parts]
    return Objects(**{name: np.concatenate([part[name] for part in arrays]) for name in arrays[0]})


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1)


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Broadcasts. Boxes that do not meet give one without area."""
    corners = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate(corners, -1)


def in_view(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Which boxes, in pixels, keep their label: those that show a quarter, or fill one of the window."""
    seen = intersection(boxes, window)
    enough = areas(seen) >= np.minimum(areas(boxes), areas(window)) / 4
    return enough & (seen[:, 2:] - seen[:, :2] >= 1).all(1)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union. Broadcasts."""
    shared = areas(intersection(first, second))
    return shared / np.maximum(areas(first) + areas(second) - shared, 1e-20)
