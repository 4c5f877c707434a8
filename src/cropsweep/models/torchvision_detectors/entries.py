"""Their entries in the model table."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from cropsweep.job import Count, Section, Whole
from cropsweep.models.architecture import Architecture

Channels = Annotated[Whole, Field(ge=8, le=1024)]
PerImage = Annotated[Whole, Field(ge=4, le=10_000)]


class _Options(Section):
    # The network that torchvision's COCO weights fit.
    of_coco: ClassVar[dict[str, Any]]

    backbone: str = Field("resnet18", min_length=1)
    coco: bool = False
    frozen_stride: Literal[0, 4, 8] = 4  # a pretrained backbone is frozen up to its map of this stride
    fit_anchors: bool = True

    @model_validator(mode="after")
    def _apply_presets(self) -> Self:
        """`coco` and `stock` change the defaults of the other options."""
        for option, value in self._presets().items():
            if option not in self.model_fields_set:
                object.__setattr__(self, option, value)
        for option, value in self.of_coco.items() if self.coco else ():
            if str(getattr(self, option)).partition(".")[0] != str(value):  # a backbone may have a tag
                raise ValueError(
                    f"the COCO weights need model.{option}={str(value).lower()}. "
                    f"Remove model.{option} or model.coco"
                )
        return self

    def _presets(self) -> dict[str, Any]:
        return self.of_coco if self.coco else {}


class SsdOptions(_Options):
    of_coco = {"backbone": "vgg16", "fit_anchors": False, "channels": 256}  # noqa: RUF012

    channels: Channels = 256


class FasterRcnnOptions(_Options):
    stock_shape: ClassVar[dict[str, Any]] = {
        "fit_anchors": False,
        "finest_stride": 4,
        "channels": 256,
        "hidden": 1024,
    }
    stock_counts: ClassVar[dict[str, Any]] = {"proposals": 1000, "rois": 512}
    of_coco = {"backbone": "resnet50", "stock": True} | stock_shape

    stock: bool = False
    finest_stride: Literal[4, 8, 16] = 8
    channels: Channels = 64
    hidden: Annotated[Whole, Field(ge=8, le=4096)] = 256
    proposals: PerImage = 300
    rois: PerImage = 128

    def _presets(self) -> dict[str, Any]:
        return super()._presets() | (self.stock_shape | self.stock_counts if self.stock or self.coco else {})


class MaskRcnnOptions(FasterRcnnOptions):
    stock_shape = FasterRcnnOptions.stock_shape | {"mask_layers": 4}
    stock_counts = FasterRcnnOptions.stock_counts | {"mask_rois": 128}
    of_coco = FasterRcnnOptions.of_coco | stock_shape

    finest_stride: Literal[4, 8, 16] = 4
    mask_layers: Annotated[Count, Field(le=8)] = 2
    mask_rois: PerImage = 16


RCNN_AND_SSD = (
    Architecture(
        "ssd",
        "SSD: boxes from several feature maps in one pass",
        "torchvision_detectors.ssd",
        None,
        SsdOptions,
        lr=1e-3,
        kind="detector",
        coco_source="torchvision/ssd300_vgg16.COCO_V1",
        train_defaults={"batch_size": 8},
    ),
    Architecture(
        "faster-rcnn",
        "Faster R-CNN with a feature pyramid",
        "torchvision_detectors.faster_rcnn",
        None,
        FasterRcnnOptions,
        lr=1e-3,
        kind="detector",
        coco_source="torchvision/fasterrcnn_resnet50_fpn.COCO_V1",
        train_defaults={"batch_size": 4},
    ),
    Architecture(
        "mask-rcnn",
        "Mask R-CNN: Faster R-CNN with a mask for each box",
        "torchvision_detectors.mask_rcnn",
        None,
        MaskRcnnOptions,
        lr=1e-3,
        kind="segmenter",
        coco_source="torchvision/maskrcnn_resnet50_fpn.COCO_V1",
        train_defaults={"batch_size": 4},
    ),
)
