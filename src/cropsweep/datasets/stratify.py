"""Deal whole groups into parts, so that each part gets its share of every class."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

# The classes in a row: one for a labelled image, any number for an image with shapes.
RowClasses = Sequence[tuple[int, ...]]
_Contents = list[tuple[int, int]]  # of one group: (class, images)

# Few groups leave much to the order of dealing, so several orders are tried within this many placements.
_PLACEMENTS = 4000
_MOST_ORDERS = 100


def deal(groups: np.ndarray, classes: RowClasses, shares: Sequence[float], ranked: bool = True) -> np.ndarray:
    """An index into `shares` for each row. If `ranked`, earlier parts have the first claim on a scarce class.

    The result depends on the order of the rows and on nothing random. Time is linear in the rows.
    """
    names, member_of = np.unique(groups, return_inverse=True)
    tallies: list[dict[int, int]] = [{} for _ in names]
    # Numbered by first appearance, so that renaming a class changes nothing.
    numbers: dict[int, int] = {}
    for group, present in zip(member_of.tolist(), classes, strict=True):
        tally = tallies[group]
        for label in present:
            number = numbers.setdefault(label, len(numbers))
            tally[number] = tally.get(number, 0) + 1
    contents = [list(tally.items()) for tally in tallies]
    sizes = np.bincount(member_of)

    attempts = []
    for attempt in range(min(_MOST_ORDERS, max(1, _PLACEMENTS // len(names)))):
        # Large groups go first, leaving small ones to even out the parts; each attempt strays further from
        # that order. RandomState's stream is frozen across NumPy versions.
        jitter = np.random.RandomState(attempt).lognormal(0, attempt / 20, len(names))
        dealing = _Dealing(contents, sizes.tolist(), len(numbers), shares)
        dealing.place_all(np.argsort(-sizes * jitter, kind="stable").tolist())
        dealing.cover_classes(ranked)
        attempts.append((dealing.gaps(), dealing.imbalance(), attempt, dealing.part_of))
    return np.array(min(attempts)[-1], dtype=np.int64)[member_of]


class _Dealing:
    """Minimises the chi-squared distance from the shares. On single images this is Sainte-Laguë's method."""

    # Balancing the parts' sizes too spreads the classes' remainders, instead of piling them on one part.
    SIZE_WEIGHT = 0.1

    def __init__(
        self, contents: list[_Contents], sizes: list[int], class_count: int, shares: Sequence[float]
    ) -> None:
        self.contents, self.sizes, self.shares = contents, sizes, shares
        self.rows = sum(sizes)
        self.totals = [0] * class_count
        for content in contents:
            for label, images in content:
                self.totals[label] += images
        self.held = [[0] * class_count for _ in shares]
        self.filled = [0] * len(shares)
        self.part_of = [-1] * len(contents)

    def place_all(self, order: list[int]) -> None:
        parts = range(len(self.shares))
        for group in order:
            costs = [self._cost(group, part) for part in parts]
            self._move(group, costs.index(min(costs)))

    def cover_classes(self, ranked: bool) -> None:
        """Give each part every class that another part can spare, even at a cost in balance."""
        if all(all(held) for held in self.held):
            return
        holders = defaultdict(list)
        for group, content in enumerate(self.contents):
            for label, _ in content:
                holders[label].append(group)
        for part, held in enumerate(self.held):
            for label in sorted(holders, key=lambda label: len(holders[label])):
                if held[label]:
                    continue
                offered = [group for group in holders[label] if self._is_spare(group)]
                if ranked and not offered:
                    offered = [group for group in holders[label] if self.part_of[group] > part]
                if offered:
                    self._move(min(offered, key=lambda group: self._cost_of_moving(group, part)), part)

    def gaps(self) -> tuple[int, ...]:
        """What is missing, worst first: whole parts, classes in the first part, classes anywhere."""
        missing = [held.count(0) for held in self.held]
        return self.filled.count(0), missing[0], sum(missing)

    def imbalance(self) -> float:
        distance = sum(
            (
                sum(images**2 / total for images, total in zip(held, self.totals, strict=True))
                + self.SIZE_WEIGHT * filled**2 / self.rows
            )
            / share
            for held, filled, share in zip(self.held, self.filled, self.shares, strict=True)
        )
        # Rounded, so that equally good dealings tie on every Python version.
        return round(distance, 6)

    def _cost(self, group: int, part: int, sign: int = 1) -> float:
        """The change in imbalance from adding the group to the part, or with sign -1 from removing it."""
        held, size = self.held[part], self.sizes[group]
        cost = self.SIZE_WEIGHT * size * (2 * sign * self.filled[part] + size) / self.rows
        for label, images in self.contents[group]:
            cost += images * (2 * sign * held[label] + images) / self.totals[label]
        return cost / self.shares[part]

    def _cost_of_moving(self, group: int, part: int) -> float:
        return self._cost(group, part) + self._cost(group, self.part_of[group], -1)

    def _is_spare(self, group: int) -> bool:
        held = self.held[self.part_of[group]]
        return all(held[label] > images for label, images in self.contents[group])

    def _move(self, group: int, part: int) -> None:
        for target, sign in ((self.part_of[group], -1), (part, 1)):
            if target >= 0:
                self.filled[target] += sign * self.sizes[group]
                for label, images in self.contents[group]:
                    self.held[target][label] += sign * images
        self.part_of[group] = part
