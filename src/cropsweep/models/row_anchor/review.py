"""What the row-anchor grid cannot hold of a dataset's boxes. This module imports no torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cropsweep.datasets.phrases import counted


def review(options: dict[str, Any], boxes: Sequence[np.ndarray]) -> list[str]:
    """A sentence or two for each fault. `boxes` has each training sample's, in fractions of the input."""
    slots, rows, every = options["slots"], options["rows"], np.concatenate([np.zeros((0, 4)), *boxes])
    total, sentences = counted(len(every), "training box", "training boxes"), []
    surplus = [len(own) - slots for own in boxes if len(own) > slots]
    if surplus and options["head"] != "anchors":
        sentences.append(
            f"The model row-anchor has {counted(slots, 'slot')}, which leaves out {sum(surplus):,} of "
            f"{total}, in {counted(len(surplus), 'image')} with up to {slots + max(surplus):,}. "
            "Raise model.slots or train.tiles."
        )
    # How many rows lie above a box's top, and how many above its bottom.
    above = np.ceil(every[:, 1::2] * rows - 0.5)
    between = int((above[:, 0] == above[:, 1]).sum())
    if between and options["head"] == "rows":
        sentences.append(
            f"The {rows} rows of row-anchor miss {between:,} of {total}. A box between two rows is "
            "learnt as one row high. Raise model.rows or train.tiles."
        )
    return sentences
