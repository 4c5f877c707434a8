"""Shortlist, for each image, the few others that are worth verifying."""

from collections.abc import Iterable, Iterator

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.copies.alignment import poses_agree
from cropsweep.datasets.copies.neighbours import DescriptorIndex
from cropsweep.datasets.copies.signature import Signature
from cropsweep.datasets.parallel import map_in_batches

NEIGHBOURS = 12
SHORTLIST = 6
_BATCH = 2000  # images searched at once, which bounds memory
_RANKED_AT_ONCE = 8
_MAX_MATCHES = 400


class KeypointVotes:
    """Keypoints vote for the images that hold their nearest neighbours; votes must agree on a pose."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        keypoints, vectors = zip(
            *((each.keypoints, each.descriptors.copy()) for each in signatures), strict=True
        )
        counts = [len(each) for each in keypoints]
        self.starts = np.concatenate([[0], np.cumsum(counts)])
        self.owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.keypoints = np.concatenate(keypoints)
        self.index = DescriptorIndex(np.concatenate(vectors))

    def shortlists(self, images: np.ndarray, groups: np.ndarray) -> Iterator[tuple[int, list[int]]]:
        """Each of `images` with its likeliest copies in other groups, best first."""
        row_groups = groups.astype(np.int32)[self.owners]
        for start in range(0, len(images), _BATCH):
            batch = images[start : start + _BATCH]
            rows = [np.arange(self.starts[image], self.starts[image + 1]) for image in batch]
            found = self.index.search(np.concatenate(rows), row_groups, NEIGHBOURS)
            ends = np.cumsum([len(own) for own in rows])[:-1]
            searched = zip(rows, *(np.split(each, ends) for each in found), strict=True)
            yield from zip(batch.tolist(), map_in_batches(self._rank, searched, _RANKED_AT_ONCE), strict=True)

    def _rank(self, searched: list[tuple[np.ndarray, ...]]) -> Iterator[list[int]]:
        """The shortlist of each image, from its rows, their neighbours and their similarities."""
        matches = [_weightiest(*each) for each in searched]
        own, other, weights = map(np.concatenate, zip(*matches, strict=True))
        voter = np.repeat(np.arange(len(matches)), [len(each[0]) for each in matches])
        owners = self.owners[other]
        first, second = _pairs_of_equals(voter << 32 | owners)
        mirrored = descriptors.need_mirror(self.index.vectors[own], self.index.vectors[other])
        agree = poses_agree(self.keypoints[own], self.keypoints[other], mirrored, first, second)
        agree &= own[first] != own[second]
        support = np.bincount(first[agree], weights[second[agree]], len(own))
        supported = np.flatnonzero(support > 0)
        order = supported[np.argsort(-(support + weights)[supported], kind="stable")]
        for image in range(len(matches)):
            yield list(dict.fromkeys(owners[order[voter[order] == image]].tolist()))[:SHORTLIST]


def _weightiest(rows: np.ndarray, neighbours: np.ndarray, similarities: np.ndarray) -> tuple[np.ndarray, ...]:
    """The own row, the other row and the weight of an image's best matches."""
    # A match weighs what it has over the last neighbour, so a ruler seen in many images weighs little.
    distances = np.sqrt(np.maximum(1 - similarities / descriptors.IDENTICAL, 0) + 0.002)
    weights = ((1.02 - distances / distances[:, -1:]) * (similarities > 0)).ravel()
    least = np.partition(weights, -_MAX_MATCHES)[-_MAX_MATCHES] if len(weights) > _MAX_MATCHES else 0
    kept = np.flatnonzero((weights >= least) & (weights > 0))
    kept = kept[np.argsort(-weights[kept], kind="stable")[:_MAX_MATCHES]]
    return rows[kept // NEIGHBOURS], neighbours.ravel()[kept], weights[kept]


def _pairs_of_equals(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every ordered pair of places that hold one key, in time proportional to their number."""
    order = np.argsort(keys, kind="stable")
    _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    starts, sizes = starts.repeat(sizes), sizes.repeat(sizes)
    partners = np.arange(sizes.sum()) + (starts + sizes - sizes.cumsum()).repeat(sizes)
    return order.repeat(sizes), order[partners]
