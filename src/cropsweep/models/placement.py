"""Putting a model on its device."""

import torch
from torch import nn


def placed(model: nn.Module, device: torch.device) -> nn.Module:
    """With its 2-D convolutions in channels-last memory. torch's own switch fails on a 3-D convolution."""
    for parameter in model.to(device).parameters():
        if nn.parameter.is_lazy(parameter):
            raise ValueError("a lazy layer cannot be saved or shared before it runs; give it its input size")
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return model
