"""Reading a table's labels as measured numbers."""

import math
import re
from dataclasses import replace

import numpy as np

from cropsweep.datasets.samples import SampleTable
from cropsweep.errors import InputError
from cropsweep.records import Problem

BANDS = 5
# Fewer different values than this may well be grades, such as 0.5, 1 and 1.5.
_FEWEST_MEASURED = 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def look_measured(table: SampleTable) -> bool:
    """Whether the labels are plainly measurements: many different numbers, and not all of them whole."""
    numbers = [value for value in map(_number, table.classes) if value is not None]
    return (
        len(numbers) >= max(_FEWEST_MEASURED, 0.9 * len(table.classes))
        and table.format == "label table"
        and not all(value.is_integer() for value in numbers)
    )


def as_values(table: SampleTable, source: str) -> SampleTable:
    """Each sample gets its `value`, and a band of values as its label, by which the split is stratified."""
    _check_separators(table.classes, source)
    samples, problems = [], list(table.problems)
    for sample in table.samples:
        if (value := _number(sample.label or "")) is None:
            detail = f"'{sample.label}' is not a number. Write the number alone, without a unit."
            problems.append(Problem(image=sample.image, problem="no label", detail=detail, left_out=True))
        else:
            samples.append(replace(sample, value=value))
    if not samples:
        raise InputError(
            f"The labels in {source} are not numbers (one is '{table.classes[0]}'), and the task regress "
            "needs them. Set data.label to a column of numbers without units."
        )
    values = np.array([sample.value for sample in samples])
    band_of = np.searchsorted(np.quantile(values, np.arange(1, BANDS) / BANDS, method="lower"), values)
    spans = {
        band: (values[band_of == band].min(), values[band_of == band].max()) for band in np.unique(band_of)
    }
    names = {band: " to ".join(f"{end:.10g}" for end in dict.fromkeys(span)) for band, span in spans.items()}
    for sample, band in zip(samples, band_of, strict=True):
        sample.label = names[band]
    return SampleTable(table.format, "regress", list(dict.fromkeys(names.values())), samples, problems)


def _number(text: str) -> float | None:
    text = text.strip().replace("−", "-")
    value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return value if math.isfinite(value) else None


def _check_separators(labels: list[str], source: str) -> None:
    """A comma is a decimal mark, unless every one of them could separate thousands."""
    with_comma = [label for label in labels if "," in label and _number(label) is not None]
    if with_comma and all(_MAY_BE_THOUSANDS.fullmatch(label) for label in with_comma):
        raise InputError(
            f"In {source}, the comma in '{with_comma[0]}' could mark decimals or thousands. Save the labels "
            "with a decimal point and no thousands separator."
        )
