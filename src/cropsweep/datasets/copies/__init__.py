"""Find copies of one photo by content, however flipped, rotated, cropped, rescaled or degraded.

Example:
    signatures = [describe(pixels) for pixels in images]
    for pair in find_copies(signatures):
        print(pair.first, pair.second, pair.detail)
"""

from cropsweep.datasets.copies.search import CopyPair, find_copies
from cropsweep.datasets.copies.signature import describe

# Names the caches of signatures and pairs: raise it whenever either would change.
REVISION = 3

__all__ = ["REVISION", "CopyPair", "describe", "find_copies"]
