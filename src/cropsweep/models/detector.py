"""The shape that every detector and segmenter has.

`model(images, objects)`, in training mode, gives named losses, each a mean over the batch.
`model(images)`, in evaluation mode, gives what it found in each image, after any suppression of doubles.

`images` is (N, 3, height, width), normalised and of one size. An image's objects are a dict:

    boxes   (n, 4) float32: left, top, right, bottom, in pixels of `images`
    labels  (n,) int64: the class, from 0; there is no background class
    scores  (n,) float32 from 0 to 1, in what is found only
    masks   (n, side, side) float32 from 0 to 1, segmenters only: a grid stretched over the object's box

`n` may be 0. A model may have `fit_boxes(boxes)`, which is called before training with each training
image's boxes. What it derives must go into buffers, to be saved with the weights.
"""

import logging
from typing import Any

import timm
from torch import Tensor, nn

from cropsweep.models.architecture import Request

Objects = dict[str, Tensor]

# Average precision needs the doubtful finds too. The threshold for users is chosen later, on validation data.
LOWEST_SCORE = 0.001
MOST_FOUND = 300

_CONFIDENT = 0.25
_MOST_CANDIDATES = 30 * MOST_FOUND  # about that many anchors answer for one object


def candidate_limits(scores: Tensor, usual: int) -> Tensor:
    """How many of each row's best scores suppression should see.

    In a crowded image, the doubles of the clearest objects alone would fill the usual number.
    """
    return (scores >= _CONFIDENT).sum(-1).clamp(usual, _MOST_CANDIDATES)


def feature_backbone(request: Request, strides: tuple[int, ...]) -> tuple[nn.Module, list[int]]:
    """The timm network of the `backbone` option, giving an NCHW map at each stride, and their channels."""
    name = request.options["backbone"]
    arguments: dict[str, Any] = {"features_only": True}
    config = timm.models.get_pretrained_cfg(name)
    if config and config.fixed_input_size:
        arguments["img_size"] = request.image_size
    if request.weights:
        arguments["pretrained_cfg_overlay"] = {"file": str(request.weights), "custom_load": False}
        # timm warns that the classifier's weights go unused, which is the point here.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    network: Any = timm.create_model(name, pretrained=request.weights is not None, **arguments)
    reductions = network.feature_info.reduction()
    if missing := [stride for stride in strides if stride not in reductions]:
        raise ValueError(f"the backbone {name} has no feature map at stride {missing[0]}")
    picked = [len(reductions) - 1 - reductions[::-1].index(stride) for stride in strides]
    return _FeatureMaps(network, picked), [network.feature_info.channels()[index] for index in picked]


class _FeatureMaps(nn.Module):
    def __init__(self, network: nn.Module, picked: list[int]) -> None:
        super().__init__()
        self.network, self._picked = network, picked
        self._channels_last = getattr(network, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.network(images)
        return [maps[i].permute(0, 3, 1, 2) if self._channels_last else maps[i] for i in self._picked]
