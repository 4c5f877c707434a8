"""Where in the image a slot can stand, and which slots learn which lesion."""

import math

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

STRIDE = 32  # of the map that the slots read

# One slot per lesion would teach a small dataset too little. Suppression removes the doubles.
_SLOTS_PER_LESION = 4


def places_per_side(slots: int, image_size: tuple[int, int]) -> int:
    """Into how many places a side of each position of the map is divided, to have one for every slot."""
    positions = math.prod(max(side // STRIDE, 1) for side in image_size)
    return math.ceil(math.sqrt(slots / positions))


def places(features: Tensor, per_side: int, image_size: tuple[int, int], device: torch.device) -> Tensor:
    """Each place's x and y in fractions of the image, row by row."""
    y, x = (
        (torch.arange(positions * per_side, device=device) + 0.5) * (STRIDE / per_side / side)
        for positions, side in zip(features.shape[2:], image_size, strict=True)
    )
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)


def match(points: np.ndarray, boxes: np.ndarray, slots: int, pitch: float) -> tuple[np.ndarray, np.ndarray]:
    """At most `slots` pairs of a place and a box, by Hungarian assignment on the distance between them.

    Every box gets one place before any gets another, which must be within `pitch` of its middle.
    """
    distances = np.linalg.norm(points[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2, axis=2)
    box_at = np.full(len(points), -1)
    for turn in range(_SLOTS_PER_LESION):
        free, reach = np.flatnonzero(box_at < 0), pitch if turn else np.inf
        chosen, owners = linear_sum_assignment(distances[free].clip(max=reach) ** 2)
        costs = distances[free[chosen], owners]
        kept = costs.argsort()[: min((costs < reach).sum(), slots - (box_at >= 0).sum())]
        box_at[free[chosen[kept]]] = owners[kept]
    return np.flatnonzero(box_at >= 0), box_at[box_at >= 0]
