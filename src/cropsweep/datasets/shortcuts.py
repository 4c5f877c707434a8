"""Can the label be told without looking at the plant?

Each clue is judged by nearest neighbours from other groups, which is leave-one-group-out
cross-validation with nothing to fit or tune.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cropsweep.datasets.groups import metadata_columns
from cropsweep.datasets.scan import ImageFile

MOST_ROWS = 1200
FEWEST_GROUPS = 3
NEIGHBOURS = 7
# A clue must cover this share of the way from chance to a perfect score, and lie this many standard
# errors above chance. The first matters on large sets and the second on small ones.
LEAST_GAIN = 0.25
LEAST_ERRORS = 4.0


@dataclass(frozen=True)
class Clue:
    kind: Literal["column", "size", "border"]
    column: str | None
    score: float  # balanced accuracy
    chance: float
    telling: bool


def judge_clues(
    files: Sequence[ImageFile], borders: Sequence[Sequence[int]], labels: np.ndarray, groups: np.ndarray
) -> list[Clue]:
    """Every clue that was tried; none if too few groups allow a judgement."""
    rows = _balanced_rows(labels, groups)
    classes, truth = np.unique(labels[rows], return_inverse=True)
    if len(classes) < 2:
        return []
    judge = _Judge(truth, groups[rows])
    chosen = [files[row] for row in rows]
    sizes = np.log([(file.width, file.height) for file in chosen])
    colours = np.array([borders[row] for row in rows], dtype=np.float64)
    return [
        judge.clue("size", None, judge.nearest(sizes)),
        judge.clue("border", None, judge.nearest(colours)),
        *_column_clues(judge, chosen),
    ]


def _balanced_rows(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Up to MOST_ROWS rows, spread evenly over the classes that have enough groups."""
    order = np.argsort(labels, kind="stable")
    by_class = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    eligible = [rows for rows in by_class if len(np.unique(groups[rows])) >= FEWEST_GROUPS]
    eligible = sorted(eligible, key=len, reverse=True)[: MOST_ROWS // 10]
    # Rows are in the order of their digests, so the first few are a random sample.
    return np.array([row for rows in eligible for row in rows[: MOST_ROWS // len(eligible)]], dtype=np.int64)


class _Judge:
    def __init__(self, truth: np.ndarray, groups: np.ndarray) -> None:
        self.truth = truth
        self.other_group = groups[:, None] != groups
        self.members = np.eye(truth.max() + 1, dtype=np.float32)[truth]
        self.class_sizes = self.members.sum(axis=0)
        self.chance = 1 / len(self.class_sizes)
        # Images of one group are right or wrong together, so the error is that of Kish's effective count.
        group_sizes = [np.unique(groups[truth == label], return_counts=True)[1] for label in np.unique(truth)]
        inverse_counts = sum((sizes**2).sum() / sizes.sum() ** 2 for sizes in group_sizes)
        self.standard_error = self.chance * np.sqrt(self.chance * (1 - self.chance) * inverse_counts)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        """Which rows are each row's neighbours. All that tie with the furthest neighbour count."""
        distances, columns = np.where(self.other_group, 0, np.inf), features.T.copy()
        # In strips that fit the processor's cache. SciPy's cdist takes longer to import than this to run.
        for start in range(0, len(features), 32):
            for column in columns:
                distances[start : start + 32] += np.square(column[start : start + 32, None] - column)
        rank = min(NEIGHBOURS, int(self.class_sizes.min()) - 1) - 1
        return distances <= np.partition(distances, rank, axis=1)[:, rank, None]

    def clue(self, kind: Literal["column", "size", "border"], column: str | None, near: np.ndarray) -> Clue:
        available = self.other_group.astype(np.float32) @ self.members
        votes = ((near & self.other_group).astype(np.float32) @ self.members) / available.clip(min=1)
        winners = votes == votes.max(axis=1, keepdims=True)
        credit = winners[np.arange(len(votes)), self.truth] / winners.sum(axis=1)
        score = float((np.bincount(self.truth, credit) / self.class_sizes).mean())
        needed = max(LEAST_GAIN * (1 - self.chance), LEAST_ERRORS * self.standard_error)
        return Clue(kind, column, score, self.chance, telling=bool(score - self.chance >= needed))


def _column_clues(judge: _Judge, files: Sequence[ImageFile]) -> Iterator[Clue]:
    for column in metadata_columns([file.sample for file in files]):
        values = [file.sample.metadata.get(column, "").strip() for file in files]
        distinct, codes = np.unique(values, return_inverse=True)
        numbers = _measurements(values) if len(distinct) > 20 else None
        near = codes[:, None] == codes if numbers is None else judge.nearest(numbers[:, None])
        yield judge.clue("column", column, near)


def _measurements(values: list[str]) -> np.ndarray | None:
    """The column as numbers, unless it is text or a serial number, which often follows a table's sorting."""
    if all(value.isdecimal() for value in values) and len(set(values)) == len(values):
        return None
    try:
        numbers = np.array([value or "nan" for value in values], dtype=np.float64)
    except ValueError:
        return None
    known = np.isfinite(numbers)
    return np.where(known, numbers, np.median(numbers[known])) if known.any() else None
