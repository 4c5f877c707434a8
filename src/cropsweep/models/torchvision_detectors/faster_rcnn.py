"""Faster R-CNN (Ren et al., arXiv:1506.01497) on a feature pyramid (Lin et al., arXiv:1612.03144)."""

from typing import Self

import torch
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import FeaturePyramidNetwork, clip_boxes_to_image, remove_small_boxes
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from cropsweep.models.architecture import Request
from cropsweep.models.detector import LOWEST_SCORE, MOST_FOUND, Objects
from cropsweep.models.torchvision_detectors.anchors import Anchors
from cropsweep.models.torchvision_detectors.pooling import PyramidPool
from cropsweep.models.torchvision_detectors.pretrained import backbone_of, load_coco

_BOX_SIDE = 7
_JITTERED_COPIES, _JITTER = 4, 0.12  # of each true box; the edges' deviation, in shares of its size

Maps = dict[str, Tensor]
Sizes = list[tuple[int, int]]


class FasterRcnn(nn.Module):
    """Its parts keep torchvision's names, and count classes from 1 as torchvision does."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        options, width = request.options, request.options["channels"]
        self._stock, self._fits_anchors = options["stock"], options["fit_anchors"]
        self._strides = tuple(stride for stride in (4, 8, 16, 32) if stride >= options["finest_stride"])
        self.backbone, channels = backbone_of(request, self._strides)
        norms = [module for module in self.backbone.modules() if isinstance(module, nn.BatchNorm2d)]
        frozen = self._stock and request.weights
        self._frozen_norms = [norm.requires_grad_(False) for norm in norms] if frozen else []
        # With batch norm, new layers bear a high rate whatever the scale of the backbone's features.
        self.fpn = FeaturePyramidNetwork(
            channels, width, LastLevelMaxPool(), norm_layer=None if self._stock else nn.BatchNorm2d
        )
        proposals = options["proposals"]
        self.rpn = RegionProposalNetwork(
            Anchors((*self._strides, 64), sizes=[8 if self._stock else 5]),
            _FullPrecisionRpnHead(width, num_anchors=3),
            fg_iou_thresh=0.7 if self._stock else 0.55,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={"training": 2 * proposals, "testing": max(proposals, 1000)},
            post_nms_top_n={"training": proposals, "testing": proposals},
            nms_thresh=0.7,
        )
        self.roi_heads = RoIHeads(
            self._pool(_BOX_SIDE),
            TwoMLPHead(width * _BOX_SIDE**2, options["hidden"]),
            FastRCNNPredictor(options["hidden"], request.num_classes + 1),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=options["rois"],
            positive_fraction=0.25,
            bbox_reg_weights=None,
            score_thresh=LOWEST_SCORE,
            nms_thresh=0.5,
            detections_per_img=MOST_FOUND,
        )

    def fit_boxes(self, boxes: list[Tensor]) -> None:
        if self._fits_anchors:
            self.rpn.anchor_generator.fit(boxes)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def forward(
        self, images: Tensor, objects: list[Objects] | None = None
    ) -> dict[str, Tensor] | list[Objects]:
        sizes = [(images.shape[2], images.shape[3])] * len(images)
        maps = self.fpn(dict(zip(map(str, self._strides), self.backbone(images), strict=True)))
        if objects is None:
            proposals, _ = self.rpn(ImageList(images, sizes), maps)
            return [one | {"labels": one["labels"] - 1} for one in self._find(maps, proposals, sizes)]

        truths = [one | {"labels": one["labels"] + 1} for one in objects]
        proposals, losses = self.rpn(ImageList(images, sizes), maps, truths)
        if not self._stock:
            pairs = zip(proposals, truths, strict=True)
            proposals = [torch.cat([own, _jittered(truth["boxes"], sizes[0])]) for own, truth in pairs]
        rois, matched, labels, offsets = self.roi_heads.select_training_samples(proposals, truths)
        class_loss, box_loss = fastrcnn_loss(*self._classify(maps, rois, sizes), labels, offsets)
        return {
            "objectness": losses["loss_objectness"],
            "proposal": losses["loss_rpn_box_reg"],
            "class": class_loss,
            "box": box_loss,
            **self._further_losses(maps, rois, matched, labels, truths, sizes),
        }

    def _pool(self, side: int) -> PyramidPool:
        # One level coarser, a box spans about as many cells as it has bins, so one sample a bin is enough.
        samples, size_at_stride_16 = (2, 224) if self._stock else (1, 112)
        return PyramidPool(self._strides, side, samples, size_at_stride_16)

    def _classify(self, maps: Maps, rois: list[Tensor], sizes: Sizes) -> tuple[Tensor, Tensor]:
        heads = self.roi_heads
        logits, offsets = heads.box_predictor(heads.box_head(heads.box_roi_pool(maps, rois, sizes)))
        return logits.float(), offsets.float()

    def _find(self, maps: Maps, proposals: list[Tensor], sizes: Sizes) -> list[Objects]:
        found = self.roi_heads.postprocess_detections(
            *self._classify(maps, proposals, sizes), proposals, sizes
        )
        return [
            dict(zip(("boxes", "scores", "labels"), one, strict=True)) for one in zip(*found, strict=True)
        ]

    def _further_losses(
        self,
        maps: Maps,
        rois: list[Tensor],
        matched: list[Tensor],
        labels: list[Tensor],
        truths: list[Objects],
        sizes: Sizes,
    ) -> dict[str, Tensor]:
        """Those of any other head. Each RoI has a label and, if that is above 0, a matched true object."""
        return {}


class _FullPrecisionRpnHead(RPNHead):
    """torchvision decodes boxes in the offsets' type, and bfloat16 cannot tell pixel 256 from 257."""

    def forward(self, x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        logits, offsets = super().forward(x)
        return [level.float() for level in logits], [level.float() for level in offsets]


def _jittered(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Boxes near the true ones, so that the heads learn before the proposals are any good."""
    boxes = boxes.repeat(_JITTERED_COPIES, 1)
    extent = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    moved = clip_boxes_to_image(boxes + _JITTER * extent * torch.randn_like(boxes), size)
    return moved[remove_small_boxes(moved, 1)]


def build(request: Request, kind: type[FasterRcnn] = FasterRcnn) -> FasterRcnn:
    model = kind(request)
    if request.options["coco"] and request.weights:
        load_coco(model, request.weights)
    return model
