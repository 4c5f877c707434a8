"""Candidates that share their whole frame, found without keypoints: plain images, and stretched copies."""

from collections.abc import Iterable, Iterator

import numpy as np

from cropsweep.datasets.copies import descriptors
from cropsweep.datasets.copies.alignment import Alignment
from cropsweep.datasets.copies.neighbours import DescriptorIndex
from cropsweep.datasets.copies.signature import Signature
from cropsweep.datasets.parallel import map_in_batches

SHORTLIST = 3
_SIDE = 32
_MIN_SIMILARITY = 0.95 * descriptors.IDENTICAL
# With the left-right mirror that descriptors allow for, these give all eight ways to turn and flip a frame.
_TURNS = [
    np.array(turn) for turn in ([[1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]], [[0, 1], [-1, 0]])
]
_MIRROR = np.diag([-1, 1])


def _frequencies() -> np.ndarray:
    """The lowest (down, across) cosines, laid out as a descriptor: even ones first."""
    lowest = sorted(np.ndindex(16, 16), key=lambda pair: np.hypot(*pair))[1:]
    even, odd = ([pair for pair in lowest if pair[1] % 2 == parity] for parity in (0, 1))
    return np.array(even[: descriptors.EVEN] + odd[: descriptors.LENGTH - descriptors.EVEN]).T


_DOWN, _ACROSS = _frequencies()


class FrameIndex:
    def __init__(self, signatures: Iterable[Signature]) -> None:
        self.index = DescriptorIndex(np.concatenate(list(map_in_batches(_describe_frames, signatures, 64))))

    def shortlists(self, images: np.ndarray, groups: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
        """(image, a look-alike in another group, the turn from the look-alike's frame to the image's)."""
        rows = images * len(_TURNS)
        neighbours, similarities = self.index.search(rows, groups.repeat(len(_TURNS)), SHORTLIST)
        for query, rank in np.argwhere(similarities > _MIN_SIMILARITY):
            row = int(neighbours[query, rank])
            mirrored = descriptors.need_mirror(self.index.vectors[rows[query]], self.index.vectors[row])
            other, turn = divmod(row, len(_TURNS))
            yield int(images[query]), other, _MIRROR @ _TURNS[turn] if mirrored else _TURNS[turn]


def align_frames(first: Signature, second: Signature, turn: np.ndarray) -> Alignment:
    """The transform that turns the first frame about its centre and stretches it to fill the second."""
    first_size, second_size = (np.array(each.thumbnail.shape[::-1]) for each in (first, second))
    linear = turn * second_size[:, None] / first_size
    shift = (second_size - 1) / 2 - linear @ (first_size - 1) / 2
    return Alignment(np.column_stack([linear, shift]), np.empty((0, 2, 2), np.float32))


def _describe_frames(signatures: list[Signature]) -> list[np.ndarray]:
    """For each image, a descriptor per turn."""
    import cv2

    spectra = []
    for each in signatures:
        square = cv2.resize(each.thumbnail.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        views = square, square[::-1], square.T, square.T[::-1]
        spectra += [cv2.dct(np.ascontiguousarray(view)) for view in views]
    # Photos have most of their energy at the lowest frequencies, which tell them apart least.
    weighted = np.array(spectra)[:, _DOWN, _ACROSS] * np.hypot(_DOWN, _ACROSS)
    return np.split(descriptors.quantise(weighted), len(signatures))
