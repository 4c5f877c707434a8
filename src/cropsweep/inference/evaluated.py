"""What `cropsweep.evaluate` returns."""

from dataclasses import dataclass, field
from html import escape

from cropsweep.datasets.phrases import counted
from cropsweep.tabular import Row, Table


@dataclass(frozen=True, repr=False)
class Evaluation:
    variant: str
    images: int
    groups: int
    scores: dict[str, float]  # as in results.csv
    intervals: dict[str, tuple[float, float]]  # 95%, over groups, for these weights
    classes: Table[Row]  # scores by class
    copies: Table[Row]  # the images that are copies of training or validation images
    problems: Table[Row]
    warnings: list[str]
    reported: dict[str, float] = field(default_factory=dict)  # by the run, when these are its test images

    @property
    def table(self) -> Table[Row]:
        """A row per metric."""
        return Table(
            {"metric": metric, "score": value}
            | dict(zip(("low", "high"), self.intervals.get(metric, (None, None)), strict=True))
            | ({"reported": self.reported.get(metric)} if self.reported else {})
            for metric, value in self.scores.items()
        )

    def __repr__(self) -> str:
        parts = [self._title(), *(repr(table) for table in (self.table, self.classes) if table)]
        return "\n\n".join([*parts, *(f"Warning: {warning}" for warning in self.warnings)])

    def _repr_html_(self) -> str:
        title, *warnings = (f"<p>{escape(line)}</p>" for line in (self._title(), *self.warnings))
        return "".join(
            [title, *warnings, *(table._repr_html_() for table in (self.table, self.classes) if table)]
        )

    def _title(self) -> str:
        amounts = f"{counted(self.images, 'image')} in {counted(self.groups, 'group')}"
        return f"'{self.variant}' on {amounts}, with 95% intervals over the groups:"
