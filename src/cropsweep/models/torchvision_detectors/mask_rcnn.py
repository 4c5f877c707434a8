"""Mask R-CNN (He et al., arXiv:1703.06870), with masks that never leave their boxes."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor

from cropsweep.models.architecture import Request
from cropsweep.models.detector import Objects
from cropsweep.models.torchvision_detectors import faster_rcnn
from cropsweep.models.torchvision_detectors.faster_rcnn import FasterRcnn, Maps, Sizes

_POOLED_SIDE = 14  # the head doubles it
# Each find costs a pass through the mask head, and the many below this add next to nothing to mAP.
_LOWEST_SCORE = 0.05
_CUDA_BATCH_STEP = 32


class MaskRcnn(FasterRcnn):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        heads, width = self.roi_heads, request.options["channels"]
        self._mask_rois = request.options["mask_rois"]
        heads.score_thresh = _LOWEST_SCORE
        heads.mask_roi_pool = self._pool(_POOLED_SIDE)
        heads.mask_head = MaskRCNNHeads(width, [width] * request.options["mask_layers"], dilation=1)
        heads.mask_predictor = MaskRCNNPredictor(width, width, request.num_classes + 1)
        # torchvision scales these by the number of classes: with few, the first logits are huge.
        torch.nn.init.normal_(heads.mask_predictor.mask_fcn_logits.weight, std=0.01)

    def _find(self, maps: Maps, proposals: list[Tensor], sizes: Sizes) -> list[Objects]:
        found = super()._find(maps, proposals, sizes)
        for index, one in enumerate(found):  # an image at a time, which bounds the memory
            own = {name: level[index : index + 1] for name, level in maps.items()}
            one["masks"] = self._mask_logits(own, [one["boxes"]], one["labels"], sizes[:1]).sigmoid()
        return found

    def _further_losses(
        self,
        maps: Maps,
        rois: list[Tensor],
        matched: list[Tensor],
        labels: list[Tensor],
        truths: list[Objects],
        sizes: Sizes,
    ) -> dict[str, Tensor]:
        boxes, classes, targets = [], [], []
        for own, objects, own_labels, truth in zip(rois, matched, labels, truths, strict=True):
            positive = own_labels.nonzero()[:, 0]
            chosen = positive[torch.randperm(len(positive), device=own.device)[: self._mask_rois]]
            which = objects[chosen]
            boxes.append(own[chosen])
            classes.append(own_labels[chosen])
            targets.append(mask_targets(truth["masks"][which], truth["boxes"][which], own[chosen]))
        logits = self._mask_logits(maps, boxes, torch.cat(classes), sizes)
        total = functional.binary_cross_entropy_with_logits(logits, torch.cat(targets), reduction="sum")
        return {"mask": total / max(logits.numel(), 1)}

    def _mask_logits(self, maps: Maps, boxes: list[Tensor], labels: Tensor, sizes: Sizes) -> Tensor:
        heads = self.roi_heads
        pooled = heads.mask_roi_pool(maps, boxes, sizes)
        if pooled.is_cuda:  # cuDNN times all its kernels anew for each number of boxes that it meets
            pooled = torch.cat([pooled, pooled.new_zeros(-len(pooled) % _CUDA_BATCH_STEP, *pooled.shape[1:])])
        logits = heads.mask_predictor(heads.mask_head(pooled))
        return logits[torch.arange(len(labels), device=labels.device), labels].float()


def mask_targets(grids: Tensor, boxes: Tensor, rois: Tensor, side: int = 2 * _POOLED_SIDE) -> Tensor:
    """Each grid, which is stretched over its box, as seen through its RoI."""
    steps = (torch.arange(side, device=rois.device)[:, None] + 0.5) / side
    positions = rois[:, None, :2] + steps * (rois[:, None, 2:] - rois[:, None, :2])
    x, y = ((positions - boxes[:, None, :2]) / (boxes[:, None, 2:] - boxes[:, None, :2]) * 2 - 1).unbind(-1)
    points = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    return functional.grid_sample(grids[:, None], points, align_corners=False)[:, 0]


def build(request: Request) -> FasterRcnn:
    return faster_rcnn.build(request, MaskRcnn)
