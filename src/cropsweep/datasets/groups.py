"""Which images belong together: copies, declared groups and Roboflow's siblings."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from cropsweep.datasets.links import Link, merge
from cropsweep.datasets.readers.names import find_column, plain, tidy, without_decimals
from cropsweep.datasets.samples import Sample
from cropsweep.errors import InputError, suggest

_ROBOFLOW_NAME = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+\.\w+$")


@dataclass(frozen=True)
class Copy:
    first: int  # a row
    second: int
    detail: str


def metadata_columns(samples: Sequence[Sample]) -> list[str]:
    return list(dict.fromkeys(column for sample in samples for column in sample.metadata))


def require_column(wanted: str, samples: Sequence[Sample], setting: str) -> str:
    """The metadata column that a setting names."""
    try:
        return find_column(wanted, metadata_columns(samples))
    except InputError as error:
        raise InputError(f"{setting}: {error}") from error


def value_key(cell: str) -> str:
    """Equal for `Plot 3` and `plot  3`, or `3` and `3.0`: a slip in typing must not divide a plot or site."""
    return without_decimals(" ".join(tidy(cell).split())).casefold()


def declared_groups(samples: Sequence[Sample], group: str | None) -> list[str | None]:
    """Each sample's value of `data.group`, which is a column or a pattern. None where it has none."""
    if group is None:
        return [None] * len(samples)
    columns = metadata_columns(samples)
    if plain(group) in map(plain, columns):
        column = require_column(group, samples, "data.group")
        return [value_key(sample.metadata.get(column, "")) or None for sample in samples]

    as_column = f" If a column was meant: {suggest(group, columns)}" if columns else ""
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise InputError(
            f"data.group '{group}' is neither a column nor a valid regular expression ({error}). "
            f"A pattern looks like 'plant_(\\d+)'.{as_column}"
        ) from error
    matches = [pattern.search(sample.image) for sample in samples]
    missed = [
        sample.image for sample, match in zip(samples, matches, strict=True) if not (match and match[0])
    ]
    if missed:
        raise InputError(
            f"data.group '{group}' is not a column, and as a regular expression it fails to match "
            f"{len(missed):,} of {len(samples):,} paths, such as {missed[0]}. Give a pattern that matches "
            f"every path, with the group's name in parentheses, such as 'plant_(\\d+)'.{as_column}"
        )
    return ["/".join(filter(None, match.groups())) or match[0] for match in matches if match]


def roboflow_sources(samples: Sequence[Sample]) -> list[Hashable | None]:
    """The photo behind each file that Roboflow exported as `<photo>.rf.<hash>.jpg`."""
    matches = (_ROBOFLOW_NAME.search(sample.image) for sample in samples)
    # Class folders often number their files from 1 each, so a name means one photo only within a class.
    return [match and (sample.label, match[1]) for sample, match in zip(samples, matches, strict=True)]


def conflicting_copies(samples: Sequence[Sample], links: Iterable[Link]) -> list[list[int]]:
    """The sets of linked rows whose labels differ."""
    members = defaultdict(list)
    for row, photo in enumerate(merge(len(samples), links).tolist()):
        members[photo].append(row)
    return [rows for rows in members.values() if len({label_text(samples[row]) for row in rows}) > 1]


def label_text(sample: Sample) -> str:
    """The value, the class, or the classes of the shapes."""
    if sample.value is not None:
        return f"{sample.value:.10g}"
    if sample.label is not None:
        return sample.label
    return ", ".join(sorted({shape.label for shape in sample.shapes})) or "no objects"
