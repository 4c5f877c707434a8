"""RoIAlign over a feature pyramid, with a faster path for CPUs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops.poolers import LevelMapper


class PyramidPool(MultiScaleRoIAlign):
    """torchvision's CPU kernel uses one thread and visits one channel at a time.

    Each pooled cell is a weighted sum of a few feature vectors, which `embedding_bag` computes for all
    levels in one call, straight from the channels-last maps. The values are the same.
    """

    def __init__(self, strides: Sequence[int], side: int, samples: int, size_at_stride_16: int) -> None:
        super().__init__([str(stride) for stride in strides], side, samples)
        # torchvision would guess these from the first batch's sizes, wrongly for small images.
        self.scales = [1 / stride for stride in strides]
        self.map_levels = LevelMapper(
            int(math.log2(strides[0])), int(math.log2(strides[-1])), size_at_stride_16
        )

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], sizes: list[tuple[int, int]]) -> Tensor:
        if boxes[0].device.type != "cpu":
            # Maps and boxes must be of one type, and on MPS autocast does not see to that.
            return super().forward({name: x[name].float() for name in self.featmap_names}, boxes, sizes)
        maps, (side, _) = [x[name] for name in self.featmap_names], self.output_size
        vectors = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps]).float()
        levels = self.map_levels(boxes)
        heights, widths = torch.tensor([level.shape[-2:] for level in maps]).T
        counts = len(boxes) * heights * widths
        images = torch.repeat_interleave(torch.tensor([len(own) for own in boxes]))
        first = (counts.cumsum(0) - counts)[levels] + images * (heights * widths)[levels]

        left, top, right, bottom = torch.cat(boxes).T * torch.tensor(self.scales)[levels]
        rows, row_weights = self._taps(top, bottom, heights[levels])
        columns, column_weights = self._taps(left, right, widths[levels])
        row_starts = first[:, None, None] + rows * widths[levels, None, None]
        indices = row_starts[:, :, None, :, None] + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        pooled = functional.embedding_bag(
            indices.flatten(3).flatten(0, 2),
            vectors,
            per_sample_weights=weights.flatten(3).flatten(0, 2),
            mode="sum",
        )
        return pooled.view(len(levels), side, side, vectors.shape[1]).permute(0, 3, 1, 2)

    def _taps(self, start: Tensor, end: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """Along one axis, the cells that each bin reads and their weights, as (boxes, bins, taps)."""
        bins, samples, length = self.output_size[0], self.sampling_ratio, length[:, None, None]
        steps = (torch.arange(bins * samples).view(bins, samples) + 0.5) / (bins * samples)
        positions = start[:, None, None] + (end - start).clamp(min=1)[:, None, None] * steps
        share = ((positions >= -1) & (positions <= length)) / samples
        positions = positions.clamp(min=0).minimum(length - 1)
        low, beyond = positions.long(), positions.frac()
        cells = torch.cat([low, (low + 1).minimum(length - 1)], -1)
        return cells, torch.cat([(1 - beyond) * share, beyond * share], -1)
