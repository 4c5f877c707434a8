"""The clustering that fits anchors to the training boxes."""

import torch
from torch import Tensor

_ROUNDS = 30


def k_means(points: Tensor, start: Tensor, start_weight: int = 0) -> Tensor:
    """Each start counts as `start_weight` members of its cluster. A centre without members stays put."""
    centres = start
    for _ in range(_ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1)
        members = start_weight + nearest.bincount(minlength=len(start))[:, None]
        sums = (start_weight * start).index_add(0, nearest, points)
        centres = torch.where(members > 0, sums / members, centres)
    return centres
