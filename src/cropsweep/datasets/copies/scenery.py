"""Decide which matches are copies, given what else in the dataset each image matches.

No pair alone can tell a crop from a close-up of the ruler in every photo, or a stamped copy from another
seedling in the same pot. The dataset can: scenery also turns up in images that plainly differ.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

import numpy as np

from cropsweep.datasets.copies.verification import Match, Verdict
from cropsweep.datasets.links import merge

_SCENERY_SIGHTINGS = 3  # differing images that a spot must appear in to be scenery
_SCENERY_RADIUS = 8  # thumbnail pixels
_MIN_OWN_POINTS = 3
_MAX_DOUBTFUL_GROUPS = 4
_CLOSE_UP = 0.6  # of the wider view's area


def copies_among(matches: Collection[Match], image_count: int) -> list[Match]:
    sightings = defaultdict(list)
    for match in matches:
        if match.verdict <= Verdict.BLEMISHED and len(match.points):
            sightings[match.first].append(match.points[:, 0])
            sightings[match.second].append(match.points[:, 1])

    differing = {(match.first, match.second) for match in matches if match.verdict <= Verdict.BLEMISHED}
    ambiguous = {image for image, wider in wider_views(matches).items() if differing & set(pairwise(wider))}

    def is_certain(match: Match) -> bool:
        if match.verdict != Verdict.SAME_OVERLAP:
            return match.verdict == Verdict.SAME_FRAME
        if match.first in ambiguous or match.second in ambiguous:
            return False
        in_first = _on_scenery(match.points[:, 0], sightings[match.first])
        in_second = _on_scenery(match.points[:, 1], sightings[match.second])
        return int(np.count_nonzero(~(in_first | in_second))) >= _MIN_OWN_POINTS

    certain: list[Match] = []
    doubtful: list[Match] = []
    for match in matches:
        (certain if is_certain(match) else doubtful).append(match)

    # A doubtful match counts only if few groups have anything at all in common with its images.
    groups, circles = group(certain, image_count), group(matches, image_count)
    groups_in_circle = np.bincount(circles[np.unique(groups, return_index=True)[1]])
    return certain + [
        match
        for match in doubtful
        if match.verdict >= Verdict.BLEMISHED
        and groups_in_circle[circles[match.first]] <= _MAX_DOUBTFUL_GROUPS
    ]


def wider_views(matches: Iterable[Match]) -> dict[int, list[int]]:
    """For each close-up, the images it lies within, in order. If those differ, it shows only scenery."""
    wider = defaultdict(list)
    for match in matches:
        if match.verdict == Verdict.SAME_OVERLAP and match.area_ratio < _CLOSE_UP:
            wider[match.first].append(match.second)
        elif match.verdict == Verdict.SAME_OVERLAP and match.area_ratio > 1 / _CLOSE_UP:
            wider[match.second].append(match.first)
    return {image: sorted(others) for image, others in wider.items()}


def group(matches: Iterable[Match], image_count: int) -> np.ndarray:
    return merge(image_count, ((match.first, match.second) for match in matches))


def _on_scenery(points: np.ndarray, sightings: list[np.ndarray]) -> np.ndarray:
    seen = np.zeros(len(points), int)
    if len(sightings) >= _SCENERY_SIGHTINGS:
        for shared in sightings[:16]:
            offsets = (points[:, 0, None] - shared[:, 0]) ** 2 + (points[:, 1, None] - shared[:, 1]) ** 2
            seen += (offsets < _SCENERY_RADIUS**2).any(axis=1)
    return seen >= _SCENERY_SIGHTINGS
