"""Any timm classifier, as a pooled backbone under a linear head."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import timm

from cropsweep.models.architecture import Request
from cropsweep.models.classifier import Classifier, linear_head
from cropsweep.models.random_fills import SkipRandomFills
from cropsweep.models.table import TABLE


def build(request: Request) -> Classifier:
    arguments = dict(request.options)
    # In the head, dropout still acts when a frozen backbone's output is cached.
    dropout = arguments.pop("drop_rate")
    if not arguments.get("drop_path_rate"):
        arguments.pop("drop_path_rate", None)  # Networks without residual paths refuse even a zero.
    config = timm.models.get_pretrained_cfg(request.network)
    if config and config.fixed_input_size and request.image_size != config.input_size[1:]:
        height, width = request.image_size
        arguments["img_size"] = height if height == width else (height, width)
    if request.weights:
        arguments["pretrained_cfg_overlay"] = {"file": str(request.weights), "custom_load": False}

    # timm tolerates a checkpoint that lacks some parameters. Those in the table are known to lack none.
    overwritten = request.weights and any(request.network == entry.network for entry in TABLE.values())
    with SkipRandomFills() if overwritten else nullcontext():
        backbone: Any = timm.create_model(
            request.network, pretrained=request.weights is not None, num_classes=0, **arguments
        )
    return Classifier(backbone, linear_head(backbone.head_hidden_size, request.num_classes, dropout))
