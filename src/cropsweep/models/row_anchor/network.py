"""The grape study's detector: a ResNet, the FDN, non-local attention and a head. See models/row-anchor.md."""

from typing import Any

from torch import Tensor, nn

from cropsweep.models.architecture import Request
from cropsweep.models.detector import Objects, feature_backbone
from cropsweep.models.row_anchor.box_head import BoxHead
from cropsweep.models.row_anchor.fusion import FeatureDistillation, NonLocal
from cropsweep.models.row_anchor.losses import AUXILIARY_WEIGHT, attention_distillation
from cropsweep.models.row_anchor.row_head import RowHead
from cropsweep.models.row_anchor.slot_head import RegressionHead
from cropsweep.models.yolov5.head import NMS_IOU, suppress

_STRIDES = (4, 8, 16, 32)
_AUXILIARY = ("sad", "skd", "structure")


class RowAnchor(nn.Module):
    nms_iou = NMS_IOU

    def __init__(self, request: Request) -> None:
        super().__init__()
        options = request.options
        self.backbone, channels = feature_backbone(request, _STRIDES)
        self.fdn = FeatureDistillation(channels, options["channels"]) if options["fdn"] else None
        if self.fdn:
            channels = [options["channels"]] * len(_STRIDES)
        self.attention = nn.Identity() if options["head"] == "regression" else NonLocal(channels[-1])
        self.head = _head(request, channels)
        # Only training runs it.
        self.student = _head(request, channels) if self.fdn else None

    def fit_boxes(self, boxes: list[Tensor]) -> None:
        if isinstance(self.head, BoxHead):
            self.head.boxes.fit_boxes(boxes)

    def forward(
        self, images: Tensor, objects: list[Objects] | None = None
    ) -> dict[str, Tensor] | list[Objects]:
        if objects is None:
            return suppress(*self.dense(images))
        inputs, outputs, attended = self._maps(images)
        student = (self.student, inputs) if self.student else None
        losses = self.head.losses(attended, objects, (images.shape[2], images.shape[3]), student)
        if self.fdn:
            losses["sad"] = attention_distillation(inputs, outputs)
        return {
            name: AUXILIARY_WEIGHT * loss if name in _AUXILIARY else loss for name, loss in losses.items()
        }

    def dense(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Every slot's box and class scores, before suppression."""
        return self.head.dense(self._maps(images)[2], (images.shape[2], images.shape[3]))

    def _maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """The paper's I and O, and O with attention on its deepest map."""
        maps = self.backbone(images)
        inputs, outputs = self.fdn(maps) if self.fdn else (maps, maps)
        return inputs, outputs, [*outputs[:-1], self.attention(outputs[-1])]


def _head(request: Request, channels: list[int]) -> Any:
    options, classes, size = request.options, request.num_classes, request.image_size
    if options["head"] == "anchors":
        return BoxHead(channels, classes, size)
    if options["head"] == "regression":
        return RegressionHead(channels[-1], classes, options["slots"], size)
    return RowHead(channels[-1], classes, options, size)


build = RowAnchor
