"""Rows joined in pairs, and the groups that result."""

from collections.abc import Hashable, Iterable

import numpy as np

Link = tuple[int, int]


def link_equal(keys: Iterable[Hashable | None]) -> list[Link]:
    """A link from the first row with a key to each later row with that key."""
    first: dict[Hashable, int] = {}
    links = ((first.setdefault(key, row), row) for row, key in enumerate(keys) if key is not None)
    return [(earlier, row) for earlier, row in links if earlier != row]


def merge(rows: int, links: Iterable[Link]) -> np.ndarray:
    """A group per row, such that linked rows share one. Groups are numbered in order of their first row."""
    parent = list(range(rows))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for first, second in links:
        lower, higher = sorted((root(first), root(second)))
        parent[higher] = lower
    return np.unique([root(row) for row in range(rows)], return_inverse=True)[1].astype(np.int64)
