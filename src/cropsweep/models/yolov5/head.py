"""An anchor-box head, with its losses and decoding, for any feature maps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms, clip_boxes_to_image

from cropsweep.models.detector import LOWEST_SCORE, MOST_FOUND, Objects, candidate_limits
from cropsweep.models.yolov5.anchors import PER_CELL, default_anchors, fit_anchors
from cropsweep.models.yolov5.boxes import Level, assign, complete_iou, decode, slot_table

NMS_IOU = 0.5

# A slot predicts four numbers for its box, then its objectness, then the classes.
_OBJECTNESS = 4
# Against the box loss of one slot. A short training gains more from ranking boxes than from refining them.
_OBJECTNESS_WEIGHT, _CLASS_WEIGHT = 0.4, 0.2
_SLOTS_PER_OBJECT_AND_LEVEL = 6  # three cells, and as a rule two of the three anchors
_USUAL_CANDIDATES = 10 * MOST_FOUND


class AnchorHead(nn.Module):
    """Give the maps from fine to coarse. `image_size` only sets the first guess at objectness."""

    anchors: Tensor
    objects_per_image: Tensor

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], num_classes: int, image_size: tuple[int, int]
    ) -> None:
        super().__init__()
        self._strides, self._fields = tuple(strides), _OBJECTNESS + 1 + num_classes
        self.register_buffer("anchors", default_anchors(strides))
        self.register_buffer("objects_per_image", torch.ones(()))
        self.predictors = nn.ModuleList()
        for width, stride in zip(channels, strides, strict=True):
            predictor = nn.Conv2d(width, PER_CELL * self._fields, 1)
            nn.init.normal_(predictor.weight, std=0.01)
            # Starting at the true odds spares Adam a first gradient so large that it damps all later steps.
            bias = torch.zeros(PER_CELL, self._fields)
            slots = PER_CELL * math.prod(image_size) / stride**2
            bias[:, _OBJECTNESS] = math.log(_SLOTS_PER_OBJECT_AND_LEVEL / slots)
            predictor.bias = nn.Parameter(bias.flatten())
            self.predictors.append(predictor)

    def fit_boxes(self, boxes: list[Tensor]) -> None:
        every = torch.cat([torch.zeros(0, 4), *boxes])
        if len(every):
            self.anchors.copy_(fit_anchors(every[:, 2:] - every[:, :2], len(self._strides)))
            self.objects_per_image.fill_(max(1, len(every) / len(boxes)))

    def losses(self, maps: Sequence[Tensor], objects: list[Objects]) -> dict[str, Tensor]:
        logits, levels = self._predict(maps)
        boxes, labels = (torch.cat([one[name] for one in objects]) for name in ("boxes", "labels"))
        images = torch.cat([torch.full_like(one["labels"], number) for number, one in enumerate(objects)])
        slots, answering = assign(boxes, levels, self.anchors)
        in_batch = (images[:, None] * logits.shape[1] + slots).flatten()
        picked = logits.flatten(0, 1).index_select(0, in_batch).unflatten(0, slots.shape)

        guesses = decode(picked[..., :_OBJECTNESS], slot_table(levels, self.anchors)[slots])
        overlap = complete_iou(guesses, boxes[:, None])
        # Objectness learns how well the slot's box fits, so that scores rank the better boxes first.
        objectness = logits[..., _OBJECTNESS].flatten()
        quality = (overlap.detach() * answering).flatten()
        wanted = torch.zeros_like(objectness).scatter_reduce_(0, in_batch, quality, "amax")
        presence = functional.binary_cross_entropy_with_logits(objectness, wanted, reduction="sum")
        likelihoods = picked[..., _OBJECTNESS + 1 :].log_softmax(2)
        surprise = -likelihoods.gather(2, labels[:, None, None].expand(*slots.shape, 1))[..., 0]

        # Dividing by the batch's own count would make a spike of each batch with few objects or none.
        usual_count = len(objects) * len(levels) * _SLOTS_PER_OBJECT_AND_LEVEL * self.objects_per_image
        return {
            "box": ((1 - overlap) * answering).sum() / usual_count,
            "objectness": _OBJECTNESS_WEIGHT * presence / usual_count,
            "class": _CLASS_WEIGHT * (surprise * answering).sum() / usual_count,
        }

    def dense(self, maps: Sequence[Tensor], image_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Every slot's box, within the image, and its score for each class."""
        logits, levels = self._predict(maps)
        boxes = decode(logits[..., :_OBJECTNESS], slot_table(levels, self.anchors))
        scores = logits[..., _OBJECTNESS, None].sigmoid() * logits[..., _OBJECTNESS + 1 :].softmax(2)
        return clip_boxes_to_image(boxes, image_size), scores

    def _predict(self, maps: Sequence[Tensor]) -> tuple[Tensor, list[Level]]:
        """(images, slots, fields), in single precision: half cannot hold a box's edges or its area."""
        parts = [
            predictor(features).permute(0, 2, 3, 1).reshape(features.shape[0], -1, self._fields)
            for predictor, features in zip(self.predictors, maps, strict=True)
        ]
        levels = [Level(m.shape[2], m.shape[3], s) for m, s in zip(maps, self._strides, strict=True)]
        return torch.cat(parts, 1).float(), levels


def suppress(boxes: Tensor, scores: Tensor) -> list[Objects]:
    """From `dense` to finds: each box takes its likeliest class, and a class's doubles are dropped."""
    best, labels = scores.max(2)
    best = best * (boxes[..., 2:] > boxes[..., :2]).all(2)
    counts = (best >= LOWEST_SCORE).sum(1).minimum(candidate_limits(best, _USUAL_CANDIDATES)).tolist()
    best, slots = best.topk(min(max(_USUAL_CANDIDATES, *counts), best.shape[1]))
    found = []
    for image, count in enumerate(counts):
        own = slots[image, :count]
        candidates = {"boxes": boxes[image, own], "scores": best[image, :count], "labels": labels[image, own]}
        kept = batched_nms(candidates["boxes"], candidates["scores"], candidates["labels"], NMS_IOU)
        found.append({name: values[kept[:MOST_FOUND]] for name, values in candidates.items()})
    return found
