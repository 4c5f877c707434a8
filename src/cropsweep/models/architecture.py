"""An entry of the model table, and what its `build` is given."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from cropsweep.job import Section

Kind = Literal["classifier", "detector", "segmenter"]


@dataclass(frozen=True)
class Architecture:
    """A detector's or segmenter's weights are those of its `backbone` option, if it has one that is set.

    Its option `coco`, if true, takes the whole network's weights from `coco_source` instead.
    """

    name: str
    description: str
    module: str  # below this package, with `build(request: Request) -> nn.Module`
    source: str | None  # "timm/<network>.<tag>" or "torchvision/<network>.<tag>"
    schema: type[Section]
    lr: float | None = None  # for AdamW; None leaves the rate to the training defaults
    kind: Kind = "classifier"
    coco_source: str | None = None
    train_defaults: dict[str, Any] = field(default_factory=dict)  # `batch_size`, `mosaic` and `quick_lr`
    review: str | None = None  # a module whose `review(options, boxes)` gives sentences for the audit

    @property
    def options(self) -> dict[str, Any]:
        """Each option with its default."""
        return {name: field.default for name, field in self.schema.model_fields.items()}

    @property
    def network(self) -> str:
        """The name, with any tag, that its library knows it by."""
        return self.source.split("/", 1)[1] if self.source else self.name

    @property
    def weights(self) -> str | None:
        return self.source if "." in self.network else None


@dataclass(frozen=True)
class Request:
    network: str
    num_classes: int
    image_size: tuple[int, int]
    options: dict[str, Any]  # checked, with defaults filled in; `backbone` is timm's own name
    weights: Path | None  # a local file; None starts at random
