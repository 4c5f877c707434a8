"""Anchor boxes whose shapes can be fitted to the training boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList

from cropsweep.models.k_means import k_means

_ZOOMS = (0.8, 1.0, 1.25)  # augmentation shows each box at other sizes too


class Anchors(nn.Module):
    """Takes the place of torchvision's generators, which round positions under autocast and save nothing.

    `shapes` is (levels, anchors in a cell, 2): widths and heights in pixels.
    """

    shapes: Tensor

    def __init__(
        self, strides: Sequence[int], sizes: Sequence[float], ratios: Sequence[float] = (0.5, 1, 2)
    ) -> None:
        """`sizes` are in cells of each level, and `ratios` are heights over widths."""
        super().__init__()
        self.strides = tuple(strides)
        cells = torch.tensor([[size / ratio**0.5, size * ratio**0.5] for ratio in ratios for size in sizes])
        self.register_buffer("shapes", (torch.tensor(strides)[:, None, None] * cells / 2).round() * 2)
        self._usual = self.shapes.log()

    def fit(self, boxes: list[Tensor]) -> None:
        """Give each box to the level whose usual size is nearest, and cluster each level's shapes."""
        corners = torch.cat([torch.zeros(0, 4), *boxes])
        shapes = torch.cat([(corners[:, 2:] - corners[:, :2]).clamp(min=1) * zoom for zoom in _ZOOMS]).log()
        levels = (shapes.mean(1, keepdim=True) - self._usual.mean((1, 2))).abs().argmin(1)
        for level, (usual, stride) in enumerate(zip(self._usual, self.strides, strict=True)):
            fitted = k_means(shapes[levels == level], usual, start_weight=1).exp()
            # Narrower anchors would leave gaps, and a box in a gap would match every anchor equally.
            self.shapes[level] = fitted.clamp(min=2 * stride)

    def forward(self, images: ImageList, maps: list[Tensor]) -> list[Tensor]:
        levels = []
        for shapes, stride, level in zip(self.shapes, self.strides, maps, strict=True):
            rows, columns = (torch.arange(side, device=shapes.device) * stride for side in level.shape[-2:])
            centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).view(-1, 1, 2)
            levels.append(torch.cat([centres - shapes / 2, centres + shapes / 2], -1).view(-1, 4))
        return [torch.cat(levels)] * len(images.image_sizes)
