"""Cutting a large image into overlapping tiles, and joining what was found in them."""

import math
from dataclasses import replace

import numpy as np

from cropsweep.datasets.objects import Objects, areas, concatenate, intersection, overlaps

OVERLAP = 0.2  # of a tile, at least
_SAME_OBJECT = 0.5  # IoU, within the strip that two tiles share


def frame_side(tile: tuple[int, int], tiles: int | None) -> int | None:
    """The length that `tiles` tiles span. None where the image is not cut."""
    return int(max(tile) * (1 + (1 - OVERLAP) * (tiles - 1))) if tiles and tiles > 1 else None


def windows(size: tuple[int, ...], tile: tuple[int, int]) -> np.ndarray:
    """The tiles over an image of this height and width, as boxes. A small image is centred in one tile."""

    def starts(length: int, side: int) -> list[int]:
        if length <= side:
            return [-((side - length) // 2)]
        steps = math.ceil((length - side) / (side * (1 - OVERLAP)) - 1e-9)
        return np.linspace(0, length - side, steps + 1).round().astype(int).tolist()

    lefts, tops = starts(size[1], tile[1]), starts(size[0], tile[0])
    return np.array([[left, top, left + tile[1], top + tile[0]] for top in tops for left in lefts])


def cut(pixels: np.ndarray, window: np.ndarray) -> np.ndarray:
    left, top, right, bottom = window.clip(min=0)
    return pixels[top:bottom, left:right]


def join(found: list[Objects], tiles: np.ndarray) -> Objects:
    """One set of objects from those of each tile, all in the image's pixels.

    Two tiles saw the same object if its two boxes agree where the tiles overlap. That also reunites the
    parts of an object that is larger than a tile, which suppression by plain IoU would leave in pieces.
    """
    objects = concatenate(found)
    if len(found) == 1 or objects.scores is None or not len(objects):
        return objects
    tile_of = np.repeat(np.arange(len(found)), [len(part) for part in found])
    members = {index: [index] for index in range(len(objects))}
    leader = np.arange(len(objects))
    for first, second in _pairs(objects, tile_of, tiles):
        kept, merged = sorted(leader[[first, second]].tolist(), key=lambda index: -objects.scores[index])  # type: ignore[index]
        # What one tile told apart stays apart.
        if kept != merged and not set(tile_of[members[kept]]) & set(tile_of[members[merged]]):
            leader[members[merged]] = kept
            members[kept] += members.pop(merged)
    return concatenate([_united(objects[np.array(group)]) for group in members.values()])


def _pairs(objects: Objects, tile_of: np.ndarray, tiles: np.ndarray) -> list[tuple[int, int]]:
    """Objects that two tiles agree on: the most confident first, and then the most alike."""
    assert objects.scores is not None
    strips, ranked = intersection(tiles[:, None], tiles[None]), []
    for one, other in zip(*np.nonzero(np.triu(areas(strips) > 0, 1)), strict=True):
        firsts, seconds = np.flatnonzero(tile_of == one), np.flatnonzero(tile_of == other)
        seen = [intersection(objects.boxes[rows], strips[one, other]) for rows in (firsts, seconds)]
        agreement = overlaps(seen[0][:, None], seen[1][None])
        agreement *= objects.labels[firsts][:, None] == objects.labels[seconds]
        for row, column in zip(*np.nonzero(agreement >= _SAME_OBJECT), strict=True):
            pair = int(firsts[row]), int(seconds[column])
            ranked.append((-objects.scores[list(pair)].min(), -agreement[row, column], pair))
    return [pair for *_, pair in sorted(ranked)]


def _united(parts: Objects) -> Objects:
    """The first part, which is the most confident, grown to cover those that are nearly as sure."""
    assert parts.scores is not None
    # A doubtful box must not stretch a good one.
    parts = parts.confident(float(parts.scores[0]) / 2)
    united = parts[np.array([0])]
    if len(parts) == 1:
        return united
    box = np.concatenate([parts.boxes[:, :2].min(0), parts.boxes[:, 2:].max(0)])
    if parts.masks is None:
        return replace(united, boxes=box[None])

    from cropsweep.datasets.masks import regrid

    grids = [
        regrid(grid, own, box, np.eye(3), len(grid))
        for grid, own in zip(parts.masks, parts.boxes, strict=True)
    ]
    return replace(united, boxes=box[None], masks=np.max(grids, 0)[None])
