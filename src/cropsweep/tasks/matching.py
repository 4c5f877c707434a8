"""Pairing found objects with true ones, by COCO's rules but without its limit of 100 an image.

Matching happens once. Every score, curve and resample is then computed from its table.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cropsweep.datasets.objects import Objects, areas, intersection, overlaps
from cropsweep.datasets.samples import Shape

IOU_LEVELS = np.linspace(0.5, 0.95, 10)

# A row per true object, then per found object. Crowd regions have no row.
MATCH = np.dtype(
    [
        ("image", np.int32),  # its position among those scored
        ("truth", bool),
        ("label", np.int32),
        ("score", np.float32),
        ("kept", bool),  # true, or found with at least the threshold's confidence
        *((edge, np.float32) for edge in ("left", "top", "right", "bottom")),  # fractions of the image
        # Bit i is for IOU_LEVELS[i]. A find within a crowd region is excused: neither right nor wrong.
        *((f"{kind}_{fate}", np.uint16) for kind in ("box", "mask") for fate in ("hit", "excused")),
        ("mask_iou", np.float32),  # with the true object that it matches at the first level
    ]
)


def match_image(
    found: Objects, shapes: Sequence[Shape], classes: Sequence[str], mask_size: tuple[int, int] | None
) -> np.ndarray:
    """`found` is sorted by confidence. Masks are compared at `mask_size`, a height and a width."""
    labels = np.array([classes.index(shape.label) for shape in shapes], np.int32)
    crowd = np.array([shape.crowd for shape in shapes], bool)
    boxes, own = np.array([shape.box for shape in shapes]).reshape(-1, 4), found.boxes.astype(np.float64)
    shared = areas(intersection(own[:, None], boxes[None]))
    comparable = (found.labels[:, None] == labels) & (shared > 0)
    ious = np.where(
        crowd, shared / np.maximum(areas(own), 1e-20)[:, None], overlaps(own[:, None], boxes[None])
    )

    truths, finds = _rows(boxes[~crowd], labels[~crowd]), _rows(found.boxes, found.labels)
    truths["truth"], finds["score"] = True, found.scores
    finds["box_hit"], finds["box_excused"], _ = _pair(ious * comparable, crowd)
    if mask_size:
        ious = _mask_ious(found, shapes, comparable, mask_size)
        finds["mask_hit"], finds["mask_excused"], finds["mask_iou"] = _pair(ious, crowd)
    return np.concatenate([truths, finds])


def to_table(matches: np.ndarray, **columns: Any) -> pa.Table:
    return pa.table({name: np.ascontiguousarray(matches[name]) for name in MATCH.names or ()} | columns)


def from_table(table: pa.Table) -> np.ndarray:
    matches = np.zeros(len(table), MATCH)
    for name in MATCH.names or ():
        matches[name] = table[name].to_numpy()
    return matches


def _rows(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    rows = np.zeros(len(labels), MATCH)
    rows["label"] = labels
    rows["left"], rows["top"], rows["right"], rows["bottom"] = boxes.T
    return rows


def _mask_ious(
    found: Objects, shapes: Sequence[Shape], comparable: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    from cropsweep.datasets.masks import coco_mask, rle_of_grid, rle_of_shape

    assert found.masks is not None
    ious = np.zeros(comparable.shape)
    if len(near := np.flatnonzero(comparable.any(1))):
        ours = [rle_of_grid(found.masks[index], found.boxes[index], *size) for index in near]
        theirs = [rle_of_shape(shape, *size) for shape in shapes]
        ious[near] = coco_mask.iou(ours, theirs, [int(shape.crowd) for shape in shapes])
    return ious * comparable


def _pair(ious: np.ndarray, crowd: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each find in turn takes the free true object that it overlaps most, at every level at once."""
    bits, levels = 1 << np.arange(len(IOU_LEVELS)), np.arange(len(IOU_LEVELS))
    in_crowd = (ious[:, crowd].max(1, initial=0)[:, None] >= IOU_LEVELS) @ bits
    ious = ious[:, ~crowd][:, ::-1]  # of equal overlaps, COCO takes the last
    hits, first_iou = np.zeros(len(ious), np.int64), np.zeros(len(ious))
    free = np.ones((len(IOU_LEVELS), ious.shape[1]), bool)
    for index in np.flatnonzero(ious.max(1, initial=0) >= IOU_LEVELS[0]):
        best = (ious[index] * free).argmax(1)
        overlap = ious[index, best] * free[levels, best]
        hit = overlap >= IOU_LEVELS
        free[levels[hit], best[hit]] = False
        hits[index], first_iou[index] = hit @ bits, overlap[0] * hit[0]
    return hits, in_crowd & ~hits, first_iou
