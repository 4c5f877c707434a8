"""YOLOv5: a CSP backbone with SPPF, a PAN neck, and anchor-box heads at three strides."""

from torch import Tensor, nn

from cropsweep.models.architecture import Request
from cropsweep.models.detector import Objects, feature_backbone
from cropsweep.models.yolov5.blocks import CrossStage, Pointwise, PyramidPooling, Spatial
from cropsweep.models.yolov5.head import NMS_IOU, AnchorHead, suppress

_STRIDES = (8, 16, 32)
_WIDTHS = {"yolov5n": (64, 128, 256), "yolov5s": (128, 256, 512)}  # at those strides


class CspBackbone(nn.Module):
    def __init__(self, widths: tuple[int, int, int]) -> None:
        super().__init__()
        self.stem = Spatial(3, widths[0] // 4, kernel=6, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                Spatial(width // 2, width, stride=2), CrossStage(width, width, depth, residual=True)
            )
            for width, depth in zip((widths[0] // 2, *widths), (1, 2, 3, 1), strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-len(_STRIDES) :]


class Neck(nn.Module):
    """SPPF and PAN: meaning flows to the finer maps, then position flows back. Level n has stride 2ⁿ."""

    def __init__(self, inputs: list[int], widths: tuple[int, int, int]) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.pooling = PyramidPooling(inputs[2], coarse)
        self.narrow5, self.top_down4 = Pointwise(coarse, middle), CrossStage(middle + inputs[1], middle)
        self.narrow4, self.top_down3 = Pointwise(middle, fine), CrossStage(fine + inputs[0], fine)
        self.halve3, self.bottom_up4 = Spatial(fine, fine, stride=2), CrossStage(2 * fine, middle)
        self.halve4, self.bottom_up5 = Spatial(middle, middle, stride=2), CrossStage(2 * middle, coarse)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        lateral5 = self.narrow5(self.pooling(maps[2]))
        lateral4 = self.narrow4(self.top_down4(maps[1], coarse=lateral5))
        level3 = self.top_down3(maps[0], coarse=lateral4)
        level4 = self.bottom_up4(self.halve3(level3), lateral4)
        return [level3, level4, self.bottom_up5(self.halve4(level4), lateral5)]


class Yolo(nn.Module):
    nms_iou = NMS_IOU

    def __init__(self, backbone: nn.Module, neck: Neck, head: AnchorHead) -> None:
        super().__init__()
        self.backbone, self.neck, self.head = backbone, neck, head

    def fit_boxes(self, boxes: list[Tensor]) -> None:
        self.head.fit_boxes(boxes)

    def forward(
        self, images: Tensor, objects: list[Objects] | None = None
    ) -> dict[str, Tensor] | list[Objects]:
        if objects is None:
            return suppress(*self.dense(images))
        return self.head.losses(self.neck(self.backbone(images)), objects)

    def dense(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.dense(self.neck(self.backbone(images)), (images.shape[2], images.shape[3]))


def build(request: Request) -> nn.Module:
    # At 32×32 the coarsest map is one cell, and batch norm cannot train on one image of that.
    if any(side % _STRIDES[-1] for side in request.image_size) or max(request.image_size) <= _STRIDES[-1]:
        raise ValueError("both sides must be multiples of 32, and the longer at least 64")
    widths = _WIDTHS[request.network]
    if request.options["backbone"]:
        backbone, channels = feature_backbone(request, _STRIDES)
    else:
        backbone, channels = CspBackbone(widths), list(widths)
    head = AnchorHead(widths, _STRIDES, request.num_classes, request.image_size)
    return Yolo(backbone, Neck(channels, widths), head)
