"""What a model costs to store and to run."""

import statistics
import time

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cropsweep.records import ModelCost

_TIMING_SECONDS = 0.2
_FEWEST_TIMINGS, _MOST_TIMINGS = 3, 15


def measure(model: nn.Module, image: Tensor) -> ModelCost:
    """`image` is a batch of one, and real: a detector's work depends on what it finds."""
    modes = [(module, module.training) for module in model.modules()]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # The counter fails on a view of a parameter that wants a gradient.
    model.eval().requires_grad_(False)
    try:
        with torch.no_grad():
            gmac = count_gmac(model, image)
            latency = _median_seconds(model, image)
    finally:
        for module, training in modes:
            module.training = training
        for parameter in trained:
            parameter.requires_grad_(True)
    return ModelCost(
        params=sum(parameter.numel() for parameter in model.parameters()),
        gmac=gmac,
        size_mb=sum(tensor.nbytes for tensor in model.state_dict().values()) / 1e6,
        latency_ms=latency * 1e3,
    )


def count_gmac(model: nn.Module, images: Tensor) -> float:
    """Billions of multiply-accumulates in convolutions, linear layers and attention."""
    # The counter cannot see inside the CPU's fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(images)
    return counter.get_total_flops() / 2e9


def _median_seconds(model: nn.Module, image: Tensor) -> float:
    timings: list[float] = []
    while len(timings) < _FEWEST_TIMINGS or (len(timings) < _MOST_TIMINGS and sum(timings) < _TIMING_SECONDS):
        start = time.perf_counter()
        model(image)
        image[0, 0, 0].cpu()  # The copy waits for the device to finish.
        timings.append(time.perf_counter() - start)
    return statistics.median(timings)
