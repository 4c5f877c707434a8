"""Shortlist, align and verify: the pairs of images that are copies of one photo."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from cropsweep.datasets.copies.alignment import Alignment, align
from cropsweep.datasets.copies.frames import FrameIndex, align_frames
from cropsweep.datasets.copies.scenery import copies_among, group, wider_views
from cropsweep.datasets.copies.signature import Signature
from cropsweep.datasets.copies.verification import Match, Verdict, explain, judge
from cropsweep.datasets.copies.votes import KeypointVotes

_MAX_ROUNDS = 4
_CROWD = 4  # from this size a group is searched again, through this many of its members


@dataclass(frozen=True)
class CopyPair:
    first: int
    second: int
    detail: str


def find_copies(signatures: Sequence[bytes], searched: Callable[[int], None] | None = None) -> list[CopyPair]:
    """Pairs of indices into `signatures` that show one photo, in order, each with first < second.

    The connected components of the pairs are the groups of copies; not every pair within a group is listed.
    `searched` is told how many images the first and longest round has covered.
    """
    from threadpoolctl import threadpool_limits

    pairs = []
    first_with: dict[bytes, int] = {}
    for index in range(len(signatures)):
        first = first_with.setdefault(hashlib.sha256(signatures[index]).digest(), index)
        if first != index:
            pairs.append(CopyPair(first, index, "same pixels"))
    distinct = list(first_with.values())
    if len(distinct) > 1:
        # The matrices are small: on a busy machine, threads waiting for each other cost ten times the work.
        with threadpool_limits(1, "blas"):
            copies = _Search(
                lambda image: Signature.from_bytes(signatures[distinct[image]]), len(distinct)
            ).run(searched)
        pairs += [CopyPair(distinct[each.first], distinct[each.second], each.detail) for each in copies]
    return sorted(pairs, key=lambda pair: (pair.first, pair.second))


class _Search:
    def __init__(self, load: Callable[[int], Signature], count: int) -> None:
        self.load = lru_cache(256)(load)
        self.count = count
        self.votes = KeypointVotes(map(load, range(count)))
        self.frames = FrameIndex(map(load, range(count)))
        self.matches: dict[tuple[int, int], Match] = {}
        self.aligned: set[tuple[int, int]] = set()

    def run(self, searched: Callable[[int], None] | None) -> list[Match]:
        images = groups = np.arange(self.count)
        for number in range(_MAX_ROUNDS):
            self._search(images, groups, None if number else searched)
            copies = copies_among(self.matches.values(), self.count)
            before, groups = groups, group(copies, self.count)
            # Close copies fill each other's shortlists, which hides the rest of their family.
            images = _members_of_grown_crowds(before, groups)
            if not len(images):
                break
        return copies

    def _search(self, images: np.ndarray, groups: np.ndarray, searched: Callable[[int], None] | None) -> None:
        for done, (image, others) in enumerate(self.votes.shortlists(images, groups)):
            if searched and done:
                searched(done)
            for other in others:
                self._compare(*sorted((image, other)))
        for image, other, turn in self.frames.shortlists(images, groups):
            first, second, turn = (other, image, turn) if other < image else (image, other, turn.T)
            known = self.matches.get((first, second))
            if not known or known.verdict < Verdict.SAME_OVERLAP:
                self._verify(first, second, align_frames(self.load(first), self.load(second), turn))
        for wider in wider_views(self.matches.values()).values():
            for first, second in pairwise(wider):
                self._compare(first, second)

    def _compare(self, first: int, second: int) -> None:
        if (first, second) not in self.aligned:
            self.aligned.add((first, second))
            if alignment := align(self.load(first), self.load(second)):
                self._verify(first, second, alignment)

    def _verify(self, first: int, second: int, alignment: Alignment) -> None:
        evidence = self.load(first), self.load(second), alignment
        verdict, known = judge(*evidence), self.matches.get((first, second))
        if verdict and (not known or verdict > known.verdict):
            detail = explain(*evidence) if verdict > Verdict.SHARED_OBJECT else ""
            area_ratio = abs(np.linalg.det(alignment.matrix[:, :2]))
            self.matches[first, second] = Match(first, second, verdict, alignment.points, area_ratio, detail)


def _members_of_grown_crowds(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    sizes = np.bincount(after)[after]
    taken: Counter[int] = Counter()
    members = []
    for image in np.flatnonzero((sizes >= _CROWD) & (sizes > np.bincount(before)[before])):
        taken[after[image]] += 1
        if taken[after[image]] <= _CROWD:
            members.append(image)
    return np.array(members, int)
