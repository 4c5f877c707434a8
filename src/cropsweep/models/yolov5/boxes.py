"""Which predictions answer for a box, and how a prediction becomes a box again.

A slot is one anchor in one cell. Slots are numbered by level, row, column and anchor.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cropsweep.models.yolov5.anchors import PER_CELL

_REACH = 4  # `decode` gives up to this multiple of the anchor's sides
_TINY = 1e-7


class Level(NamedTuple):
    rows: int
    columns: int
    stride: int


def slot_table(levels: Sequence[Level], anchors: Tensor) -> Tensor:
    """(slots, 5): the x and y of the cell's centre, the stride, and the anchor's width and height."""
    tables = []
    for (rows, columns, stride), sizes in zip(levels, anchors, strict=True):
        y = (torch.arange(rows, device=anchors.device)[:, None, None] + 0.5) * stride
        x = (torch.arange(columns, device=anchors.device)[:, None] + 0.5) * stride
        fields = torch.broadcast_tensors(x, y, sizes.new_full((), stride), *sizes.unbind(1))
        tables.append(torch.stack(fields, -1).flatten(0, 2))
    return torch.cat(tables)


def decode(logits: Tensor, slots: Tensor) -> Tensor:
    """Left, top, right and bottom, from four logits and their rows of the slot table."""
    doubled = 2 * logits.sigmoid()
    centres = slots[..., :2] + (doubled[..., :2] - 1) * slots[..., 2:3]
    halves = doubled[..., 2:].square() * slots[..., 3:] / 2
    return torch.cat([centres - halves, centres + halves], -1)


def assign(boxes: Tensor, levels: Sequence[Level], anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Each box's candidate slots, and whether each answers for it. Both are (boxes, 9 × levels).

    A level's candidates are the anchors of the cell under the box's centre and of its two nearest
    neighbours. Masking the unfit, where one might drop them, spares the host a wait for the device.
    """
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    ratios = sizes.clamp(min=_TINY)[:, None, None] / anchors
    misfit = torch.maximum(ratios, 1 / ratios).amax(3)
    # A box that fits no anchor takes the nearest, or it would be learnt as background.
    fits = (misfit < _REACH) | (misfit == misfit.amin((1, 2), keepdim=True))
    slots, answering, first = [], [], 0
    for number, (rows, columns, stride) in enumerate(levels):
        column, next_column = _nearest_two(centres[:, 0] / stride, columns)
        row, next_row = _nearest_two(centres[:, 1] / stride, rows)
        cells = torch.stack([row, row, next_row], 1) * columns + torch.stack([column, next_column, column], 1)
        exists = torch.stack([torch.ones_like(row).bool(), next_column != column, next_row != row], 1)
        slots.append(first + cells[..., None] * PER_CELL + torch.arange(PER_CELL, device=boxes.device))
        answering.append(exists[..., None] & fits[:, number, None])
        first += rows * columns * PER_CELL
    return torch.cat(slots, 1).flatten(1), torch.cat(answering, 1).flatten(1)


def _nearest_two(positions: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """The cell under each position, and its nearer neighbour: the same cell, where the map ends there."""
    own = positions.long().clamp(0, cells - 1)
    return own, torch.where(positions - own < 0.5, own - 1, own + 1).clamp(0, cells - 1)


def complete_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """IoU, less penalties for the distance between centres and for unlike shapes (Zheng et al., 2020)."""
    (starts, ends), (other_starts, other_ends) = boxes.chunk(2, -1), others.chunk(2, -1)
    sizes, other_sizes = ends - starts, other_ends - other_starts
    shared = _area((torch.minimum(ends, other_ends) - torch.maximum(starts, other_starts)).clamp(min=0))
    iou = shared / (_area(sizes) + _area(other_sizes) - shared + _TINY)
    hull = torch.maximum(ends, other_ends) - torch.minimum(starts, other_starts)
    apart = (starts + ends - other_starts - other_ends).square().sum(-1) / 4 / (hull.square().sum(-1) + _TINY)
    unlike = ((_slope(sizes) - _slope(other_sizes)) * (2 / math.pi)).square()
    return iou - apart - unlike * (unlike / (1 - iou + unlike + _TINY)).detach()


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]  # the gradient of `prod` looks for zeros, on the host


def _slope(sizes: Tensor) -> Tensor:
    return torch.atan2(sizes[..., 0], sizes[..., 1] + _TINY)
