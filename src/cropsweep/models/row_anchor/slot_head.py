"""What the row-anchor head shares with the plain regression that an ablation puts in its place."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert

from cropsweep.models.detector import Objects
from cropsweep.models.row_anchor import slots
from cropsweep.models.row_anchor.losses import binary_distillation
from cropsweep.models.yolov5.boxes import complete_iou

Size = tuple[int, int]

FIRST_LOGIT = math.log(0.02)  # few places hold a lesion
_CONFIDENT_LOGIT = -1


class SlotHead(nn.Module):
    """Each place on the deepest map scores the classes. The most confident places become the slots.

    It computes in full precision: under autocast, fractions of the image would be too coarse.
    """

    def __init__(self, slot_count: int, image_size: Size) -> None:
        super().__init__()
        self._slots, self._per_side = slot_count, slots.places_per_side(slot_count, image_size)

    def read(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """For each place of each image, a vector that describes its box, and its class logits."""
        raise NotImplementedError

    def boxes(self, vectors: Tensor, points: Tensor) -> Tensor:
        """In fractions of the image, as `points` are."""
        raise NotImplementedError

    def box_losses(
        self, vectors: Tensor, points: Tensor, truth: Tensor, student: tuple[Self, Tensor] | None
    ) -> dict[str, Tensor]:
        """Each summed over the matched slots. A student comes with its own vectors for them."""
        raise NotImplementedError

    def dense(self, maps: list[Tensor], size: Size) -> tuple[Tensor, Tensor]:
        with torch.autocast(maps[-1].device.type, enabled=False):
            vectors, logits = self.read(maps[-1].float())
            points = slots.places(maps[-1], self._per_side, size, logits.device)
            best = self._priority(logits, maps[-1]).topk(min(self._slots, points.shape[0])).indices
            vectors, logits = (
                x.gather(1, best[..., None].expand(-1, -1, x.shape[2])) for x in (vectors, logits)
            )
            boxes = self.boxes(vectors, points[best]).clamp(0, 1)
            return boxes * boxes.new_tensor(size[::-1] * 2), logits.sigmoid()

    def losses(
        self,
        maps: list[Tensor],
        objects: list[Objects],
        size: Size,
        student: tuple[Self, list[Tensor]] | None,
    ) -> dict[str, Tensor]:
        device = maps[-1].device
        with torch.autocast(device.type, enabled=False):
            vectors, logits = self.read(maps[-1].float())
            image, place, lesion = self._match(maps[-1], objects, size).to(device)
            points = slots.places(maps[-1], self._per_side, size, device)[place]
            truth = torch.cat([one["boxes"] for one in objects])[lesion] / points.new_tensor(size[::-1] * 2)
            labels = torch.cat([one["labels"] for one in objects])[lesion]

            # A slot learns to score itself by how well its box fits, so that suppression keeps the best.
            targets, matched = torch.zeros_like(logits), vectors[image, place]
            with torch.no_grad():
                targets[image, place, labels] = complete_iou(self.boxes(matched, points), truth).clamp(min=0)
            sums = {"classes": functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")}
            if student:
                own_vectors, own_logits = student[0].read(student[1][-1].float())
                sums |= self.box_losses(matched, points, truth, (student[0], own_vectors[image, place]))
                sums["skd"] = sums.get("skd", 0) + binary_distillation(own_logits, logits).sum()
            else:
                sums |= self.box_losses(matched, points, truth, None)
            return {name: total / max(len(place), len(objects)) for name, total in sums.items()}

    def _priority(self, logits: Tensor, features: Tensor) -> Tensor:
        """Confident peaks come first, or the clearest lesions' doubles would take all of the slots."""
        confidence = logits.amax(-1).unflatten(1, (1, features.shape[2] * self._per_side, -1))
        around = functional.max_pool2d(confidence, 3, stride=1, padding=1).clamp(min=_CONFIDENT_LOGIT)
        return torch.where(confidence >= around, confidence + 100, confidence).flatten(1)

    def _match(self, features: Tensor, objects: list[Objects], size: Size) -> Tensor:
        """For each matched slot: its image, its place, and its lesion's number within the batch."""
        points = slots.places(features, self._per_side, size, torch.device("cpu")).numpy() * size[::-1]
        counts = [len(one["boxes"]) for one in objects]
        boxes = torch.cat([one["boxes"] for one in objects]).cpu().split(counts)
        matches = []
        for image, (own, first) in enumerate(zip(boxes, np.cumsum([0, *counts]), strict=False)):
            place, lesion = slots.match(points, own.numpy(), self._slots, slots.STRIDE / self._per_side)
            matches.append([np.full_like(place, image), place, first + lesion])
        return torch.from_numpy(np.concatenate(matches, axis=1))

    def _by_place(self, features: Tensor) -> Tensor:
        """From a map whose channels serve several places at each position, to (N, places, channels)."""
        return functional.pixel_shuffle(features, self._per_side).flatten(2).mT


class RegressionHead(SlotHead):
    """One linear layer, from a position of the map to each of its places' box and classes."""

    def __init__(self, channels: int, classes: int, slot_count: int, image_size: Size) -> None:
        super().__init__(slot_count, image_size)
        self.linear = nn.Conv2d(channels, (4 + classes) * self._per_side**2, 1)

    def read(self, features: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._by_place(self.linear(features))
        return outputs[..., :4], outputs[..., 4:] + FIRST_LOGIT

    def boxes(self, vectors: Tensor, points: Tensor) -> Tensor:
        # At first, a box is centred on its place and a quarter of the image wide.
        middles, sides = points + vectors[..., :2] / 10, (vectors[..., 2:] - 1).sigmoid()
        return box_convert(torch.cat([middles, sides], -1), "cxcywh", "xyxy")

    def box_losses(
        self, vectors: Tensor, points: Tensor, truth: Tensor, student: tuple[Self, Tensor] | None
    ) -> dict[str, Tensor]:
        return {"box": 2 * (1 - complete_iou(self.boxes(vectors, points), truth)).sum()}
