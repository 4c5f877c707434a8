"""The split that a job and its source ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cropsweep.datasets.groups import require_column, value_key
from cropsweep.datasets.phrases import listed, quoted
from cropsweep.datasets.readers import part_named
from cropsweep.datasets.samples import Part, Sample
from cropsweep.errors import InputError, suggest
from cropsweep.job import Data

DEFAULT_SHARES = (0.8, 0.1, 0.1)
PART_WORDS = {"train": "training", "val": "validation", "test": "test"}
RESPLIT = "set data.split=[0.8,0.1,0.1] to split the images afresh"


@dataclass(frozen=True)
class SplitRule:
    """What the job and the source ask for, before groups are known."""

    method: str  # completes "Images were split ..."
    folds: int = 1
    shares: Sequence[float] = DEFAULT_SHARES
    given: Mapping[str, Part] | None = None  # by image; None if the split is to be drawn


def split_rule(samples: Sequence[Sample], data: Data, folds: int) -> SplitRule:
    if isinstance(data.split, str | dict) and folds > 1:
        raise InputError(
            f"data.split fixes the test images, but repeat.folds={folds} tests every image once. Remove one "
            "of the two. To hold out each site or year in turn, make it data.group with a fold for each."
        )
    if isinstance(data.split, str):
        return _fixed(f"by the column '{data.split}'", samples, _parts_in_column(samples, data.split))
    if isinstance(data.split, dict) and data.split:
        return _held_out(samples, data.split)

    has_own = any(sample.part in ("val", "test") for sample in samples)
    if has_own and not data.split and folds == 1:
        return _fixed("as the source gives them", samples, [sample.part or "train" for sample in samples])
    shares = data.split if isinstance(data.split, list) else DEFAULT_SHARES
    into = f"into {folds} folds" if folds > 1 else "/".join(f"{100 * share:g}" for share in shares)
    overriding = ", in place of the source's own split" if has_own else ""
    return SplitRule(f"{into}, stratified by class with each group kept whole{overriding}", folds, shares)


def _fixed(method: str, samples: Sequence[Sample], parts: Sequence[Part]) -> SplitRule:
    if "train" not in parts:
        raise InputError(f"Splitting the images {method} leaves none for training. Add some, or {RESPLIT}.")
    if missing := [PART_WORDS[part] for part in ("val", "test") if part not in parts]:
        method += f", with {listed(missing)} images drawn from the training groups"
    return SplitRule(method, given={sample.image: part for sample, part in zip(samples, parts, strict=True)})


def _parts_in_column(samples: Sequence[Sample], wanted: str) -> list[Part]:
    column = require_column(wanted, samples, "data.split")
    parts = []
    for sample in samples:
        value = sample.metadata.get(column, "")
        if (part := part_named(value)) is None:
            raise InputError(
                f"data.split: the column '{column}' holds '{value}' for {sample.image}. Every row needs "
                f"train, val or test. To hold out a value, write data.split: {{test: {{{column}: VALUE}}}}."
            )
        parts.append(part)
    return parts


def _held_out(
    samples: Sequence[Sample], wanted: Mapping[Literal["val", "test"], Mapping[str, Sequence[str]]]
) -> SplitRule:
    parts: list[Part] = ["train"] * len(samples)
    phrases = []
    # Test comes last, so it takes any image that both describe.
    for part in sorted(wanted, reverse=True):
        chosen = np.full(len(samples), bool(wanted[part]))
        for name, values in wanted[part].items():
            column = require_column(name, samples, f"data.split.{part}")
            found = [sample.metadata.get(column, "").strip() for sample in samples]
            keys = [value_key(cell) for cell in found]
            if absent := sorted(value for value in values if value_key(value) not in keys):
                raise InputError(
                    f"data.split.{part}: no image has '{absent[0]}' in the column '{column}'. "
                    f"{suggest(absent[0], sorted(set(found)))}"
                )
            chosen &= np.isin(keys, [value_key(value) for value in values])
        condition = " with ".join(f"{name} {quoted(values)}" for name, values in wanted[part].items())
        if not chosen.any():
            raise InputError(f"data.split.{part} matches no image. Give values that occur together.")
        for row in np.flatnonzero(chosen):
            parts[row] = part
        phrases.append(f"{condition} for {'testing' if part == 'test' else 'validation'}")
    return _fixed(f"by holding out {listed(phrases)}", samples, parts)
