"""Replaying a network's kernels. At small batches, launching them one by one takes longer than they do."""

import gc
from typing import Any

import torch
from torch import Tensor, nn


class Replayed(nn.Module):
    """`network`'s training pass. Batches of another shape than `example`, such as the last, run as usual."""

    def __init__(self, network: nn.Module, example: Tensor) -> None:
        super().__init__()
        self._network, self._shape = network, example.shape
        gc.collect()  # earlier graphs hold their memory in reference cycles
        # Recording runs the network, which must leave no trace in its batch-norm statistics.
        buffers = [buffer.clone() for buffer in network.buffers()]
        # torch replaces the `forward` of the module that it is given, so it gets a wrapper.
        self._recorded: Any = torch.cuda.make_graphed_callables(
            nn.Sequential(network), (example,), allow_unused_input=True
        )
        for buffer, before in zip(network.buffers(), buffers, strict=True):
            buffer.copy_(before)

    def forward(self, images: Tensor) -> Tensor:
        return (self._recorded if images.shape == self._shape else self._network)(images)
