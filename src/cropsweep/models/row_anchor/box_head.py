"""Anchor boxes in the place of row anchors, for the ablation: YOLOv5's head, with a student."""

from typing import Self

from torch import Tensor, nn

from cropsweep.models.detector import Objects
from cropsweep.models.row_anchor.losses import binary_distillation
from cropsweep.models.row_anchor.slot_head import Size
from cropsweep.models.yolov5.head import AnchorHead

_STRIDES = (8, 16, 32)


class BoxHead(nn.Module):
    """It reads the three deepest maps."""

    def __init__(self, channels: list[int], classes: int, image_size: Size) -> None:
        super().__init__()
        self.boxes = AnchorHead(channels[1:], _STRIDES, classes, image_size)

    def dense(self, maps: list[Tensor], size: Size) -> tuple[Tensor, Tensor]:
        return self.boxes.dense(maps[1:], size)

    def losses(
        self,
        maps: list[Tensor],
        objects: list[Objects],
        size: Size,
        student: tuple[Self, list[Tensor]] | None,
    ) -> dict[str, Tensor]:
        losses = self.boxes.losses(maps[1:], objects)
        if student:
            own, taught = student[0].dense(student[1], size)[1], self.dense(maps, size)[1].detach()
            divergence = binary_distillation(own.logit(1e-6), taught.logit(1e-6)).sum()
            # The teacher's scores add up to about the number of its matches.
            losses["skd"] = divergence / taught.sum().clamp(min=len(objects))
        return losses
