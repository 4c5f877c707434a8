"""Shortlist, align and confirm: the pairs of images that are copies of one photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cropsweep.datasets.copies.alignment import align
from cropsweep.datasets.copies.candidates import KeypointVotes
from cropsweep.datasets.copies.overlay import overlay
from cropsweep.datasets.copies.signature import Signature


@dataclass(frozen=True)
class CopyPair:
    first: int
    second: int
    detail: str


def find_copies(signatures: Sequence[bytes]) -> list[CopyPair]:
    """Pairs of indices into `signatures` that show one photo."""
    if len(signatures) < 2:
        return []
    load = lru_cache(256)(lambda image: Signature.from_bytes(signatures[image]))
    images = np.arange(len(signatures))
    pairs = {}
    for image, others in KeypointVotes(map(load, range(len(images)))).shortlists(images, images):
        for other in others:
            key = min(image, other), max(image, other)
            if key not in pairs:
                first, second = map(load, key)
                found = align(first, second)
                confirmed = found and overlay(first, second, found.matrix).confirms
                pairs[key] = f"{found.points} matching points" if found and confirmed else ""
    return [CopyPair(*key, detail) for key, detail in sorted(pairs.items()) if detail]
