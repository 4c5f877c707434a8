"""Approximate nearest neighbours among descriptors, at a nearly constant cost per descriptor."""

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.parallel import map_in_threads

CELL_SIZE = 700
PROBES = 3
_BLOCK = 2048
_COMPARED_AT_ONCE = 100_000  # similarities, which then stay in the processor's cache


class DescriptorIndex:
    """Descriptors sorted into cells by k-means on their even part, which a mirror does not change."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors
        even = vectors[:, : descriptors.EVEN]
        centres = _centres(even, np.arange(len(even)), np.random.default_rng(0))
        self.cell_count = len(centres)
        self.probes = _closest(even, centres, min(PROBES, len(centres)))
        self.members = _rows_by_label(self.probes[:, 0], self.cell_count)

    def search(self, queries: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row in `queries`, the `count` most similar rows of other groups and their similarities.

        Both are (queries, count), best first. A similarity of 0 marks a place that was not filled.
        """
        probes = self.probes[queries]
        visits = _rows_by_label(probes.ravel(), self.cell_count)
        cells = [
            # Only descriptors that repeat exactly overfill a cell, and a sample of those serves as well.
            (members[:: len(members) // (4 * CELL_SIZE) + 1], visitors // probes.shape[1])
            for members, visitors in zip(self.members, visits, strict=True)
            if len(members) and len(visitors)
        ]
        # Similarity and row share one integer, so one sort orders both and always breaks ties alike.
        best = np.zeros((len(queries), count), np.int64)
        searches = map_in_threads(lambda c: self._search_cell(c[0], queries[c[1]], groups, count), cells)
        for (_, slots), found in zip(cells, searches, strict=True):
            best[slots] = np.sort(np.hstack([best[slots], found]))[:, : -count - 1 : -1]
        return (best & 0xFFFFFFFF).astype(np.int32), (best >> 32).astype(np.int16)

    def _search_cell(
        self, members: np.ndarray, rows: np.ndarray, groups: np.ndarray, count: int
    ) -> np.ndarray:
        # Scaled, so that each similarity comes with 16 free bits for its member's place.
        scaled = np.asfortranarray(self.vectors[members] * np.float32(1 << 16))
        places = np.arange(len(members), dtype=np.int32)
        member_groups, count = groups[members], min(count, len(members))
        best = np.empty((len(rows), count), np.int32)
        step = _COMPARED_AT_ONCE // len(members)
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            keys = descriptors.compare(self.vectors[block], scaled).astype(np.int32)
            np.copyto(keys, 0, where=groups[block, None] == member_groups)
            keys |= places
            keys.partition(-count)
            best[start : start + step] = keys[:, -count:]
        return (best >> 16).astype(np.int64) << 32 | members[best & 0xFFFF]


def _centres(vectors: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Centres of cells of about CELL_SIZE rows. Splitting in levels keeps k-means linear in the rows."""
    if not len(rows):
        return np.zeros((1, vectors.shape[1]), np.int8)
    wanted = max(1, round(len(rows) / CELL_SIZE))
    count = wanted if wanted <= 64 else min(64, round(np.sqrt(wanted)))
    sample = vectors[random.choice(rows, min(len(rows), 100 * count), replace=False)]
    centres = descriptors.quantise(sample[:count].astype(np.float32))
    for _ in range(6):
        cells = _rows_by_label(_closest(sample, centres, 1)[:, 0], count)
        centres = descriptors.quantise(np.array([sample[cell].sum(axis=0) for cell in cells], np.float32))
    if count == wanted:
        return centres
    parts = [part for part in _rows_by_label(_closest(vectors[rows], centres, 1)[:, 0], count) if len(part)]
    if len(parts) == 1:
        return centres
    return np.vstack([_centres(vectors, rows[part], random) for part in parts])


def _closest(vectors: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    closest = np.empty((len(vectors), count), np.int32)
    columns = centres.astype(np.float32).T
    for start in range(0, len(vectors), _BLOCK):
        similarity = vectors[start : start + _BLOCK].astype(np.float32) @ columns
        for rank in range(count):
            closest[start : start + _BLOCK, rank] = choice = similarity.argmax(axis=1)
            similarity[np.arange(len(choice)), choice] = -np.inf
    return closest


def _rows_by_label(labels: np.ndarray, count: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(labels, minlength=count))
    return np.split(np.argsort(labels, kind="stable").astype(np.int32), ends[:-1])
