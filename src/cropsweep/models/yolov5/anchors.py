"""Anchor sizes: (levels, 3, 2) widths and heights in pixels, the smallest on the first level."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cropsweep.models.k_means import k_means

PER_CELL = 3

_MOST_BOXES = 3000  # more would not move the means of so few clusters
_SPREAD = 0.2  # of the logarithm: about what zooming and turning do to a box


def default_anchors(strides: Sequence[int]) -> Tensor:
    """A tall, a square and a wide box of about four cells a side."""
    return 4 * torch.tensor(strides)[:, None, None] * torch.tensor([[0.7, 1.4], [1, 1], [1.4, 0.7]])


def fit_anchors(sizes: Tensor, levels: int) -> Tensor:
    """Cluster one or more (width, height) by k-means, with no random choice.

    Boxes are matched to anchors by ratio, so distances are between logarithms.
    """
    points = sizes.double().clamp(min=1).log()
    points = _by_area(points[points[:, 0].argsort()])
    points = points[torch.linspace(0, len(points) - 1, min(len(points), _MOST_BOXES)).long()]
    # Each box counts at several scales and shapes, so that even a single one yields different anchors.
    scales = (torch.arange(levels) - (levels - 1) / 2)[:, None, None]
    shapes = torch.linspace(-0.5, 0.5, PER_CELL)[:, None] * torch.tensor([1, -1])
    points = _by_area((points[:, None, None] + _SPREAD * (scales + shapes)).reshape(-1, 2))
    tiers = [tier[tier.diff()[:, 0].argsort(stable=True)] for tier in points.tensor_split(levels)]
    centres = torch.stack([part.mean(0) for tier in tiers for part in tier.tensor_split(PER_CELL)])
    return _by_area(k_means(points, centres)).exp().float().view(levels, PER_CELL, 2)


def _by_area(logarithms: Tensor) -> Tensor:
    return logarithms[logarithms.sum(1).argsort(stable=True)]
