"""SSD (Liu et al., arXiv:1512.02325): on a timm backbone, or torchvision's SSD300 for its COCO weights."""

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import ssd300_vgg16
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD, SSDHead
from torchvision.ops import box_iou

from cropsweep.models.architecture import Request
from cropsweep.models.detector import LOWEST_SCORE, MOST_FOUND, Objects, candidate_limits
from cropsweep.models.torchvision_detectors.anchors import Anchors
from cropsweep.models.torchvision_detectors.pretrained import backbone_of, load_coco

_STRIDES, _EXTRA_STRIDES = (8, 16, 32), (64, 128)
_BACKGROUND_LOGIT = 4.0  # at the start, since nearly every anchor is background
_SSD300_SIZE = (300, 300)
_USUAL_CANDIDATES = 1000  # per class


class _Ssd(SSD):
    """torchvision's matching, loss and decoding, without its resizing and its background label."""

    def __init__(self, backbone: nn.Module, anchors: nn.Module, head: SSDHead, request: Request) -> None:
        super().__init__(
            backbone,
            anchors,
            request.image_size,
            request.num_classes + 1,
            head=head,
            score_thresh=LOWEST_SCORE,
            detections_per_img=MOST_FOUND,
        )

    def forward(
        self, images: Tensor, objects: list[Objects] | None = None
    ) -> dict[str, Tensor] | list[Objects]:
        sizes = [(images.shape[2], images.shape[3])] * len(images)
        maps, anchors = self._maps_and_anchors(ImageList(images, sizes))
        outputs = {name: output.float() for name, output in self.head(maps).items()}
        if objects is None:
            pairs = zip(outputs["cls_logits"], outputs["bbox_regression"], strict=True)
            return [self._find(logits, offsets, anchors[0], sizes[0]) for logits, offsets in pairs]

        truths = [one | {"labels": one["labels"] + 1} for one in objects]
        unmatched = torch.full((len(anchors[0]),), -1, device=images.device)
        matched = [
            self.proposal_matcher(box_iou(one["boxes"], anchors[0])) if len(one["boxes"]) else unmatched
            for one in objects
        ]
        losses = self.compute_loss(truths, outputs, anchors, matched)
        # torchvision takes three negatives per positive, so an image without objects would teach nothing.
        empty = [index for index, one in enumerate(objects) if not len(one["boxes"])]
        mistakes = -outputs["cls_logits"][empty].log_softmax(-1)[..., 0]
        hardest = mistakes.topk(int(self.neg_to_pos_ratio)).values.sum()
        hardest = hardest / (torch.stack(matched) >= 0).sum().clamp(min=len(images))
        return {"class": losses["classification"] + hardest, "box": losses["bbox_regression"]}

    def _find(self, logits: Tensor, offsets: Tensor, anchors: Tensor, size: tuple[int, int]) -> Objects:
        self.topk_candidates = int(candidate_limits(logits.softmax(1).T[1:], _USUAL_CANDIDATES).max())
        outputs = {"cls_logits": logits[None], "bbox_regression": offsets[None]}
        (found,) = self.postprocess_detections(outputs, [anchors], [size])
        return found | {"labels": found["labels"] - 1}

    def _maps_and_anchors(self, images: ImageList) -> tuple[list[Tensor], list[Tensor]]:
        raise NotImplementedError


class TimmSsd(_Ssd):
    def __init__(self, request: Request) -> None:
        backbone, channels = backbone_of(request, _STRIDES)
        widths = [*channels, *[request.options["channels"]] * len(_EXTRA_STRIDES)]
        anchors = Anchors((*_STRIDES, *_EXTRA_STRIDES), sizes=(3, 4.25))
        head = SSDHead(widths, [anchors.shapes.shape[1]] * len(widths), request.num_classes + 1)
        for layer in (*head.classification_head.module_list, *head.regression_head.module_list):
            nn.init.normal_(layer.weight, std=0.01)
        for layer in head.classification_head.module_list:
            nn.init.constant_(layer.bias[:: request.num_classes + 1], _BACKGROUND_LOGIT)
        super().__init__(backbone, anchors, head, request)
        self._fits_anchors = request.options["fit_anchors"]
        # The maps' scales differ between levels and backbones. Batch norm would fail on a map of one cell.
        self.norms = nn.ModuleList(nn.GroupNorm(1, width) for width in channels)
        self.extras = nn.ModuleList(map(_extra_level, widths[len(channels) - 1 :], widths[len(channels) :]))

    def fit_boxes(self, boxes: list[Tensor]) -> None:
        if self._fits_anchors:
            self.anchor_generator.fit(boxes)

    def _maps_and_anchors(self, images: ImageList) -> tuple[list[Tensor], list[Tensor]]:
        maps = [norm(level) for norm, level in zip(self.norms, self.backbone(images.tensors), strict=True)]
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        return maps, self.anchor_generator(images, maps)


class Ssd300(_Ssd):
    """Its layers and anchors fit one size, so it stretches the images to that."""

    def __init__(self, request: Request) -> None:
        stock = ssd300_vgg16(weights_backbone=None, num_classes=request.num_classes + 1)
        super().__init__(stock.backbone, stock.anchor_generator, stock.head, request)
        self.transform = stock.transform
        if request.weights:
            load_coco(self, request.weights)
            stride = 1
            for layer in self.backbone.features:
                stride *= 2 if isinstance(layer, nn.MaxPool2d) else 1
                layer.requires_grad_(stride > request.options["frozen_stride"])

    def _maps_and_anchors(self, images: ImageList) -> tuple[list[Tensor], list[Tensor]]:
        pixels = functional.interpolate(images.tensors, _SSD300_SIZE, mode="bilinear")
        mean, std = pixels.new_tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])[..., None, None]
        maps = list(self.backbone(self.transform.normalize(pixels * std + mean)).values())
        # The generator takes its precision from the maps.
        anchors = self.anchor_generator(ImageList(pixels, [_SSD300_SIZE]), [m[:0].float() for m in maps])[0]
        height, width = images.image_sizes[0]
        return maps, [anchors * anchors.new_tensor([width, height] * 2) / _SSD300_SIZE[0]] * len(pixels)


def _extra_level(channels: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, width // 2, 1),
        nn.ReLU(inplace=True),
        nn.Conv2d(width // 2, width, 3, stride=2, padding=1),
        nn.GroupNorm(1, width),
        nn.ReLU(inplace=True),
    )


def build(request: Request) -> nn.Module:
    return Ssd300(request) if request.options["coco"] else TimmSsd(request)
