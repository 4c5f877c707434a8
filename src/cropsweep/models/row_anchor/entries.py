"""Its entries in the model table."""

from typing import Annotated, Literal

from pydantic import Field

from cropsweep.job import Count, Section
from cropsweep.models.architecture import Architecture

Divisions = Annotated[Count, Field(ge=2, le=256)]


class RowAnchorOptions(Section):
    backbone: Annotated[str, Field(min_length=1)] = "resnet18"
    fdn: bool = True
    head: Literal["rows", "anchors", "regression"] = "rows"
    channels: Annotated[Count, Field(le=1024, multiple_of=8)] = 128
    slots: Annotated[Count, Field(le=300)] = 100  # no detector reports more
    rows: Divisions = 64
    cells: Divisions = 64


ROW_ANCHOR = (
    Architecture(
        "row-anchor",
        "Row anchors and feature distillation, for leaf lesions",
        "row_anchor.network",
        None,
        RowAnchorOptions,
        lr=1e-3,
        kind="detector",
        train_defaults={"batch_size": 8},
        review="row_anchor.review",
    ),
)
