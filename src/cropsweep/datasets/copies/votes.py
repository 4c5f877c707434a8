"""Shortlist, for each image, the few others that are worth verifying."""

from collections.abc import Iterable, Iterator

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.copies.alignment import poses_agree
from cropsweep.datasets.copies.neighbours import DescriptorIndex
from cropsweep.datasets.copies.signature import Signature

NEIGHBOURS = 12
SHORTLIST = 6
_BATCH = 2000  # images searched at once, which bounds memory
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
        row_groups = groups[self.owners]
        for start in range(0, len(images), _BATCH):
            batch = images[start : start + _BATCH]
            rows = [np.arange(self.starts[image], self.starts[image + 1]) for image in batch]
            neighbours, similarities = self.index.search(np.concatenate(rows), row_groups, NEIGHBOURS)
            end = 0
            for image, own in zip(batch, rows, strict=True):
                end += len(own)
                span = slice(end - len(own), end)
                yield int(image), self._rank(own, neighbours[span], similarities[span]) if len(own) else []

    def _rank(self, rows: np.ndarray, neighbours: np.ndarray, similarities: np.ndarray) -> list[int]:
        # A match weighs what it has over the last neighbour, so a ruler seen in many images weighs little.
        distances = np.sqrt(np.maximum(1 - similarities / descriptors.IDENTICAL, 0) + 0.002)
        weights = (1.02 - distances / distances[:, -1:]) * (similarities > 0)
        kept = np.argsort(-weights.ravel(), kind="stable")[:_MAX_MATCHES]
        kept = kept[weights.ravel()[kept] > 0]
        own, other, weights = rows[kept // NEIGHBOURS], neighbours.ravel()[kept], weights.ravel()[kept]
        owners = self.owners[other]
        first, second = np.nonzero((owners[:, None] == owners) & (own[:, None] != own))
        odd = self.index.vectors[:, descriptors.EVEN :]
        mirrored = (odd[own].astype(np.int32) * odd[other]).sum(axis=1) < 0
        agree = poses_agree(self.keypoints[own], self.keypoints[other], mirrored, first, second)
        support = np.bincount(first[agree], weights[second[agree]], len(own))
        order = np.argsort(-(support + weights), kind="stable")
        return list(dict.fromkeys(owners[order[support[order] > 0]].tolist()))[:SHORTLIST]
