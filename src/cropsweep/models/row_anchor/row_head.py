"""The row-anchor head: fully connected layers that classify each row of each slot into cells.

The slots share the layers, and each sees the rows and cells from its own place. With weights of its
own for every slot, row and cell, the head would have to be shown a lesion in every spot of the image.
"""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from cropsweep.models.row_anchor import grid, losses
from cropsweep.models.row_anchor.slot_head import FIRST_LOGIT, Size, SlotHead

_HIDDEN = 256
_KNOTS = 25  # along each axis, from a whole image before the place to a whole image after it
_FINE_REACH = 0.06  # of the image: knots are evenly spaced within it, and ever wider apart beyond
_FEWEST_ROWS = 4  # that a box counts as, so that a sliver cannot swamp the loss
# Adam moves a weight by about its rate a step: too little to make a sharp peak in a short training.
_GAIN = 5


class RowHead(SlotHead):
    def __init__(self, channels: int, classes: int, options: dict[str, Any], image_size: Size) -> None:
        super().__init__(options["slots"], image_size)
        self._rows, self._cells = options["rows"], options["cells"]
        self.hidden = nn.Conv2d(channels, _HIDDEN * self._per_side**2, 1)
        self.norm = nn.LayerNorm(_HIDDEN)
        self.classes = nn.Linear(_HIDDEN, classes)
        self.positions = nn.Linear(_HIDDEN, _KNOTS * 2 * (_KNOTS + 1), bias=False)
        nn.init.normal_(self.positions.weight, std=0.01 / _GAIN)

    def read(self, features: Tensor) -> tuple[Tensor, Tensor]:
        vectors = self.norm(self._by_place(self.hidden(features))).relu()
        return vectors, self.classes(vectors) + FIRST_LOGIT

    def logits(self, vectors: Tensor, points: Tensor) -> Tensor:
        """The paper's equation 4, as `grid` lays it out. They are interpolated from those at the knots."""
        to_cells = _interpolation(grid.middles(self._cells, points.device) - points[..., :1])
        to_rows = _interpolation(grid.middles(self._rows, points.device) - points[..., 1:])
        knots = self.positions(_GAIN * vectors).unflatten(-1, (_KNOTS * 2, _KNOTS + 1))
        # At first, "none" is as likely as all the cells together.
        rows = torch.cat([knots[..., :-1] @ to_cells.mT, knots[..., -1:] + math.log(self._cells)], -1)
        return (to_rows @ rows.unflatten(-2, (_KNOTS, 2)).flatten(-2)).unflatten(-1, (2, self._cells + 1))

    def boxes(self, vectors: Tensor, points: Tensor) -> Tensor:
        return grid.decode(self.logits(vectors, points))

    def box_losses(
        self, vectors: Tensor, points: Tensor, truth: Tensor, student: tuple[Self, Tensor] | None
    ) -> dict[str, Tensor]:
        logits, targets = self.logits(vectors, points), grid.encode(truth, self._rows, self._cells)
        by_row = {
            "cross_entropy": losses.cross_entropy(logits, targets),
            "structure": losses.structure(logits),
        }
        if student:
            by_row["skd"] = losses.knowledge_distillation(student[0].logits(student[1], points), logits)
        # A small lesion weighs as much as a large one.
        occupied = (1 - targets[:, :, 0, -1]).sum(1).clamp(min=_FEWEST_ROWS)
        return {name: (values.mean(2).sum(1) / occupied).sum() for name, values in by_row.items()}


def _interpolation(offsets: Tensor) -> Tensor:
    """For each offset from a place, the share that each knot has in it."""
    spread = (torch.asinh(offsets / _FINE_REACH) / math.asinh(1 / _FINE_REACH)).clamp(-1, 1)
    knot = (spread + 1) * ((_KNOTS - 1) / 2)
    return (1 - (knot[..., None] - torch.arange(_KNOTS, device=offsets.device)).abs()).clamp(min=0)
