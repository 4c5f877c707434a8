"""Quick fine-tuning: what `train.quick` changes. docs/performance.md has the comparisons behind it."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from cropsweep.models.freezing import layers

# Of the backbone's layers. The first ones find edges and colours, and their large maps cost most to train.
FROZEN_SHARE = 0.3
LARGEST_GRADIENT = 1  # a frozen batch norm no longer absorbs a bad step


def freeze(model: nn.Module) -> None:
    """The first layers, and every batch norm: a small batch's statistics are noise that slows learning."""
    ordered = layers(model.get_submodule("backbone"))
    early = [module for layer in ordered[: int(FROZEN_SHARE * len(ordered))] for module in layer]
    for module in [*early, *batch_norms(model)]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.get_submodule("backbone").modules() if isinstance(module, _BatchNorm)]
