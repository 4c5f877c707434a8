"""Shortlist, align and verify: the pairs of images that are copies of one photo."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from cropsweep.datasets.links import Link
from cropsweep.datasets.parallel import map_in_batches, map_in_threads, one_thread_per_call

_MAX_ROUNDS = 4
_CROWD = 4  # from this size a group is searched again, through this many of its members
_ALIGNED_AT_ONCE = 24


@dataclass(frozen=True)
class CopyPair:
    first: int
    second: int
    detail: str


def find_copies(
    signatures: Sequence[bytes], searched: Callable[[int], None] | None = None, new: int | None = None
) -> list[CopyPair]:
    """Pairs of indices into `signatures` that show one photo, in order, each with first < second.

    The connected components of the pairs are the groups of copies; not every pair within a group is listed.
    `searched` is told how many images the first and longest round has covered.
    With `new`, only copies of the first so many images are sought.
    """
    pairs = []
    first_with: dict[bytes, int] = {}
    for index in range(len(signatures)):
        first = first_with.setdefault(hashlib.sha256(signatures[index]).digest(), index)
        if first != index:
            pairs.append(CopyPair(first, index, "same pixels"))
    distinct = list(first_with.values())
    if len(distinct) > 1:
        with one_thread_per_call():
            copies = _Search(
                lambda image: Signature.from_bytes(signatures[distinct[image]]), len(distinct)
            ).run(np.flatnonzero(np.array(distinct) < (new or len(signatures))), searched)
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

    def run(self, images: np.ndarray, searched: Callable[[int], None] | None) -> list[Match]:
        groups = np.arange(self.count)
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
        self._compare(self._shortlisted(images, groups, searched))
        turned = [
            (other, image, turn) if other < image else (image, other, turn.T)
            for image, other, turn in self.frames.shortlists(images, groups)
        ]
        unsettled = [each for each in turned if not self._is_settled(each[:2])]
        for match in filter(None, map_in_threads(lambda each: self._match_frames(*each), unsettled)):
            if not self._is_settled((match.first, match.second)):
                self._keep(match)
        self._compare(
            pair for wider in wider_views(self.matches.values()).values() for pair in pairwise(wider)
        )

    def _shortlisted(
        self, images: np.ndarray, groups: np.ndarray, searched: Callable[[int], None] | None
    ) -> Iterator[Link]:
        for done, (image, others) in enumerate(self.votes.shortlists(images, groups)):
            if searched and done:
                searched(done)
            yield from ((min(image, other), max(image, other)) for other in others)

    def _compare(self, pairs: Iterable[Link]) -> None:
        def new() -> Iterator[Link]:
            for pair in pairs:
                if pair not in self.aligned:
                    self.aligned.add(pair)
                    yield pair

        for match in filter(None, map_in_batches(self._match_keypoints, new(), _ALIGNED_AT_ONCE)):
            self._keep(match)

    def _is_settled(self, pair: Link) -> bool:
        return pair in self.matches and self.matches[pair].verdict >= Verdict.SAME_OVERLAP

    def _keep(self, match: Match) -> None:
        known = self.matches.get((match.first, match.second))
        if not known or match.verdict > known.verdict:
            self.matches[match.first, match.second] = match

    # The methods below run in threads, and change nothing.

    def _match_keypoints(self, pairs: list[Link]) -> Iterator[Match | None]:
        alignments = align([(self.load(first), self.load(second)) for first, second in pairs])
        for pair, alignment in zip(pairs, alignments, strict=True):
            yield self._verify(*pair, alignment) if alignment else None

    def _match_frames(self, first: int, second: int, turn: np.ndarray) -> Match | None:
        return self._verify(first, second, align_frames(self.load(first), self.load(second), turn))

    def _verify(self, first: int, second: int, alignment: Alignment) -> Match | None:
        evidence = self.load(first), self.load(second), alignment
        if not (verdict := judge(*evidence)):
            return None
        detail = explain(*evidence) if verdict > Verdict.SHARED_OBJECT else ""
        area_ratio = abs(np.linalg.det(alignment.matrix[:, :2]))
        return Match(first, second, verdict, alignment.points, area_ratio, detail)


def _members_of_grown_crowds(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    sizes = np.bincount(after)[after]
    taken: Counter[int] = Counter()
    members = []
    for image in np.flatnonzero((sizes >= _CROWD) & (sizes > np.bincount(before)[before])):
        taken[after[image]] += 1
        if taken[after[image]] <= _CROWD:
            members.append(image)
    return np.array(members, int)
