"""Fused optimisers and the learning-rate schedule."""

import math
from typing import Any

import torch
from torch import nn

from cropsweep.job import Train

_WARM_UP = 0.15  # of a stage


def make_optimizer(network: nn.Module, train: Train, lr: float) -> torch.optim.Optimizer:
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # Decay would pull biases and norm scales towards zero, which regularises nothing.
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trainable if p.ndim > 1], "weight_decay": train.weight_decay},
        {"params": [p for p in trainable if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if train.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, lr=lr, momentum=train.momentum, fused=True)
        # Fused SGD leaves these uninitialised if fp16's scaler skips the first step.
        sgd.state.update({p: {"momentum_buffer": torch.zeros_like(p)} for p in trainable if train.momentum})
        return sgd
    kind = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, lr=lr, betas=(train.momentum, 0.999), fused=True)


def rate_factor(schedule: str, step: int, steps: int) -> float:
    """The share of the stage's rate at `step`. It has no state, so a resumed stage continues exactly."""
    if schedule == "constant":
        return 1.0
    warm_up = math.ceil(_WARM_UP * steps)
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * (step - warm_up + 1) / (steps - warm_up + 1))) / 2
