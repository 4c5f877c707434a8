"""SIFT descriptors in a short form that compares an image and its mirror image in one step.

A descriptor is projected on cosines over its 4×4 cells and 8 directions. Mirroring leaves each of these
either unchanged (even) or negated (odd), so the better of the two similarities is even·even + |odd·odd|,
and the sign of the odd term says which it was.
"""

import numpy as np

_NORM = 127
# The similarity of a descriptor with itself. Products of small integers are exact in float32, so results
# do not depend on the linear algebra library or its number of threads.
IDENTICAL = _NORM**2


def _basis() -> tuple[np.ndarray, int]:
    cells = (np.arange(4) + 0.5) * np.pi / 4
    directions = np.arange(8) * np.pi / 4
    waves = [(np.cos(k * directions), 0) for k in range(4)] + [(np.sin(k * directions), 1) for k in (1, 2, 3)]
    by_parity: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
    for across in range(4):
        for along in range(4 - across):
            for wave, parity in waves:
                vector = np.einsum("i,j,k->ijk", np.cos(across * cells), np.cos(along * cells), wave).ravel()
                by_parity[(across + parity) % 2].append(vector / np.linalg.norm(vector))
    # The first vector is the constant one, which every descriptor has about as much of.
    even, odd = by_parity[0][1:], by_parity[1]
    return np.array(even + odd, np.float32).T, len(even)


_BASIS, EVEN = _basis()
LENGTH = _BASIS.shape[1]


def compress(histograms: np.ndarray) -> np.ndarray:
    """(N, 128) SIFT descriptors as (N, LENGTH) int8, the EVEN even components first."""
    return quantise(np.einsum("ij,jk->ik", np.sqrt(histograms), _BASIS))


def quantise(vectors: np.ndarray) -> np.ndarray:
    """Rows scaled to one length, as int8."""
    lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    return np.rint(vectors * (_NORM / lengths)).astype(np.int8)


def compare(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The similarity of every pair of rows, mirrored or not. Leading axes are a batch."""
    first = first.astype(np.float32, copy=False)
    columns = second.astype(np.float32, copy=False).swapaxes(-1, -2)
    similarity = first[..., EVEN:] @ columns[..., EVEN:, :]
    np.abs(similarity, out=similarity)
    similarity += first[..., :EVEN] @ columns[..., :EVEN, :]
    return similarity


def need_mirror(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each row is more like the mirror image of its counterpart."""
    return np.einsum("...i,...i", first[..., EVEN:], second[..., EVEN:], dtype=np.int32) < 0
