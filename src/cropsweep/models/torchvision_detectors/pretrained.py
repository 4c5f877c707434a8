"""Starting from pretrained weights: what stays frozen, and torchvision's COCO checkpoints."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cropsweep.models.architecture import Request
from cropsweep.models.detector import feature_backbone

# The layers with an output per class, and the anchors, which torchvision does not save.
_NOT_FROM_COCO = ("box_predictor.", "mask_fcn_logits.", "classification_head.", "anchor_generator.")
_RENAMED = {"backbone.body.": "backbone.network.", "backbone.fpn.": "fpn."}


def backbone_of(request: Request, strides: tuple[int, ...]) -> tuple[nn.Module, list[int]]:
    """The backbone and its channels. Early layers cost the most to train and change the least."""
    own = replace(request, weights=None) if request.options["coco"] else request
    backbone, channels = feature_backbone(own, strides)
    if request.weights:
        _freeze_up_to(backbone.get_submodule("network"), request.options["frozen_stride"])
    return backbone, channels


def load_coco(model: nn.Module, file: Path) -> None:
    """Take every weight but those of the layers that name COCO's classes."""
    weights: dict[str, Tensor] = {}
    for name, tensor in torch.load(file, map_location="cpu", weights_only=True).items():
        for old, new in _RENAMED.items():
            name = name.replace(old, new)
        weights[name] = tensor
    # These checkpoints' batch norms were trained with an epsilon of 0.
    for name, norm in model.named_modules():
        if isinstance(norm, nn.BatchNorm2d):
            weights[f"{name}.weight"] *= (1 + norm.eps / weights[f"{name}.running_var"]).sqrt()
    fresh = {k: v for k, v in model.state_dict().items() if any(part in k for part in _NOT_FROM_COCO)}
    model.load_state_dict(weights | fresh)


def _freeze_up_to(network: Any, stride: int) -> None:
    # timm flattens some networks, and then `stages.0` is called `stages_0`.
    stages = network.feature_info.get_dicts()
    ends = tuple(f"{stage['module']}.".replace(".", "_") for stage in stages if stage["reduction"] <= stride)
    modules = [(f"{name}.".replace(".", "_"), module) for name, module in network.named_modules()]
    last = max((index for index, (name, _) in enumerate(modules) if name.startswith(ends)), default=-1)
    for _, module in modules[: last + 1]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
