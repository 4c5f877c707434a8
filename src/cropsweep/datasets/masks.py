"""Masks in their three forms: a labelled shape, a grid over a box, and COCO's run lengths.

A grid costs the same whatever the size of the image, and keeps a small lesion's outline at any input size.
"""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from faster_coco_eval.core import mask as coco_mask

from cropsweep.datasets.samples import Shape

GRID = 56
_OVERSAMPLING = 4
_FRACTION_BITS = 4

Rle = dict[str, Any]


def warp(pixels: np.ndarray, to_source: np.ndarray, size: tuple[int, int], fill: float | None) -> np.ndarray:
    """Resample to `size` (width, height). Pixel i spans the positions from i to i + 1.

    `to_source` is a (2, 3) matrix. Without `fill`, the edge is repeated.
    """
    # OpenCV counts from pixel centres.
    centred = np.column_stack([to_source[:, :2], to_source[:, 2] + to_source[:, :2].sum(1) / 2 - 0.5])
    return cv2.warpAffine(
        pixels,
        centred,
        size,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT,
        borderValue=(fill or 0,) * 4,
    )


def over_box(box: np.ndarray, side: int) -> np.ndarray:
    """The (3, 3) matrix from a position in a grid to its position in the image."""
    left, top, right, bottom = box
    return np.array([[(right - left) / side, 0, left], [0, (bottom - top) / side, top], [0, 0, 1]])


def grid_of(shape: Shape) -> np.ndarray:
    """The share of each cell that the shape covers. A shape without an outline fills its box."""
    side, box = GRID * _OVERSAMPLING, np.array(shape.box)
    if shape.rle:
        whole = coco_mask.decode(shape.rle)
        height, width = whole.shape
        left, top, right, bottom = np.rint(box * [width, height, width, height]).astype(int)
        drawn = np.ascontiguousarray(
            whole[top : max(bottom, top + 1), left : max(right, left + 1)]
        ) * np.uint8(255)
    else:
        drawn = np.full((side, side), 0 if shape.polygons else 255, np.uint8)
        for polygon in shape.polygons:  # one at a time: together, their overlaps would be holes
            points = (polygon - box[:2]) / (box[2:] - box[:2]) * side - 0.5
            fixed = np.rint(points * 2**_FRACTION_BITS).astype(np.int32)
            cv2.fillPoly(drawn, [fixed], (255,), shift=_FRACTION_BITS)
    return cv2.resize(drawn, (GRID, GRID), interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def regrid(
    grid: np.ndarray, box: np.ndarray, new_box: np.ndarray, to_old: np.ndarray, side: int
) -> np.ndarray:
    """The grid over `new_box`, where the (3, 3) `to_old` takes its positions to those of `box`."""
    to_grid = np.linalg.inv(over_box(box, len(grid))) @ to_old @ over_box(new_box, side)
    return warp(grid, to_grid[:2], (side, side), fill=0)


def paste(grid: np.ndarray, box: np.ndarray, height: int, width: int) -> tuple[np.ndarray, int, int]:
    """The pixels that a mask covers within its box, which is in fractions, and that window's top and left."""
    box = np.asarray(box, np.float64) * [width, height, width, height]
    # The pixels whose centres lie in the box.
    left, top, right, bottom = np.rint(box).clip(0, [width, height, width, height]).astype(int)
    if right <= left or bottom <= top:
        return np.zeros((0, 0), bool), 0, 0
    to_grid = np.linalg.inv(over_box(box, len(grid))) @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
    return warp(grid, to_grid[:2], (right - left, bottom - top), fill=None) >= 0.5, int(top), int(left)


def rle_of_grid(grid: np.ndarray, box: np.ndarray, height: int, width: int) -> Rle:
    """Works within the box, so the size of the image costs nothing."""
    window, top, left = paste(grid, box, height, width)
    columns, rows = np.nonzero(np.diff(window.T, axis=1, prepend=False, append=False))
    edges, times = np.unique((columns + left) * height + rows + top, return_counts=True)
    # A run that ends at the foot of one column and goes on at the head of the next has no edge there.
    edges = edges[(times == 1) & (edges < height * width)]
    counts = np.diff(edges, prepend=0, append=height * width).tolist()
    return coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)


def rle_of_shape(shape: Shape, height: int, width: int) -> Rle:
    if shape.rle:
        if list(shape.rle["size"]) == [height, width]:  # type: ignore[call-overload]
            return shape.rle
        return _resized_rle(str(shape.rle["counts"]), tuple(shape.rle["size"]), height, width)  # type: ignore[arg-type]
    left, top, right, bottom = shape.box
    polygons = shape.polygons or [np.array([[left, top], [right, top], [right, bottom], [left, bottom]])]
    points = [(polygon * [width, height]).ravel().tolist() for polygon in polygons]
    return coco_mask.merge(coco_mask.frPyObjects(points, height, width))


@lru_cache(maxsize=20_000)
def _resized_rle(counts: str, size: tuple[int, int], height: int, width: int) -> Rle:
    """Remembered, since each epoch scores the same masks, and decoding one of a large photo is slow."""
    columns = coco_mask.decode({"counts": counts, "size": list(size)}).T
    return coco_mask.encode(cv2.resize(columns, (height, width), interpolation=cv2.INTER_NEAREST_EXACT).T)


def outlines(grid: np.ndarray, box: np.ndarray) -> list[np.ndarray]:
    """A mask's outer contours as (points, 2) polygons, in the units of its box. Holes are left out."""
    side = 4 * GRID
    inside = (cv2.resize(grid, (side, side), interpolation=cv2.INTER_LINEAR) >= 0.5).astype(np.uint8)
    contours = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    simplified = (cv2.approxPolyDP(contour, 1, closed=True)[:, 0] for contour in contours)
    return [box[:2] + points / (side - 1) * (box[2:] - box[:2]) for points in simplified if len(points) > 2]
