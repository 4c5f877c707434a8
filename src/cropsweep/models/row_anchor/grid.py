"""Boxes as row anchors, and back. All coordinates are fractions of the image.

In each row, a box's left and right edges are each a distribution over the row's cells and "none",
which comes last: (boxes, rows, 2, cells + 1).
"""

import torch
from torch import Tensor


def middles(count: int, device: torch.device) -> Tensor:
    """Where the row anchors, or the cells of a row, lie."""
    return (torch.arange(count, device=device) + 0.5) / count


def encode(boxes: Tensor, rows: int, cells: int) -> Tensor:
    """A box occupies the rows that cross it. One that falls between two takes the nearer."""
    lines, top, bottom = middles(rows, boxes.device), boxes[:, 1:2], boxes[:, 3:4]
    nearest = (lines - (top + bottom) / 2).abs().argmin(1, keepdim=True)
    occupied = (top <= lines) & (lines < bottom) | (lines == lines[nearest])
    # An edge is shared between the two nearest cells, so that their expectation is the edge itself.
    edges = (boxes[:, ::2, None] * cells - 0.5).clamp(0, cells - 1)
    shares = (1 - (edges - torch.arange(cells, device=boxes.device)).abs()).clamp(min=0)
    present = occupied[:, :, None, None].expand(-1, -1, 2, 1).float()
    return torch.cat([shares[:, None] * present, 1 - present], -1)


def decode(logits: Tensor) -> Tensor:
    """The box that spans the occupied rows, between the means of their expected edges."""
    rows, cells = logits.shape[-3], logits.shape[-1] - 1
    edges = logits[..., :-1].softmax(-1) @ middles(cells, logits.device)
    occupancy = (1 - logits.softmax(-1)[..., -1]).mean(-1) + 1e-6
    # Faint rows must not stretch the box, and a row in doubt counts in part.
    extent = (2 * occupancy / occupancy.amax(-1, keepdim=True) - 0.5).clamp(0, 1)
    count = extent.sum(-1)
    left, right = ((edges * extent[..., None]).sum(-2) / count[..., None]).unbind(-1)
    middle, reach = extent @ middles(rows, logits.device) / count, count / rows / 2
    return torch.stack([left.minimum(right), middle - reach, left.maximum(right), middle + reach], -1)
