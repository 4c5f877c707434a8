"""Training part of a backbone. Layers are counted as Keras counts VGG16's: convolutions and poolings."""

from __future__ import annotations

from typing import Literal

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from cropsweep.job import QUICK_FROZEN_SHARE

_WEIGHTED = (nn.Conv1d, nn.Conv2d, nn.Linear)
_POOLING = (nn.MaxPool2d, nn.AvgPool2d)


def layers(backbone: nn.Module) -> list[list[nn.Module]]:
    """The backbone's layers from input to output, each as the modules whose own parameters it holds.

    A norm layer joins the convolution before it. A block's own parameters, such as position
    embeddings, join the block's first layer. The final global pooling is not a layer.
    """
    found: list[list[nn.Module]] = []
    latest: list[nn.Module] | None = None
    waiting: list[nn.Module] = []
    for module in backbone.modules():
        if isinstance(module, _WEIGHTED):
            latest, waiting = [*waiting, module], []
            found.append(latest)
        elif isinstance(module, _POOLING):
            found.append([module])
        elif isinstance(module, _BatchNorm) or any(True for _ in module.parameters(recurse=False)):
            is_block = any(isinstance(inner, _WEIGHTED) for inner in module.modules())
            (waiting if is_block or latest is None else latest).append(module)
    return [*found, waiting] if waiting else found


def set_trainable(
    model: nn.Module, unfreeze: int | Literal["all"], end: Literal["output", "input"] = "output"
) -> None:
    """Train the head and the `unfreeze` layers nearest to one end of the backbone, and freeze the rest."""
    model.requires_grad_(True)
    if unfreeze != "all":
        ordered = layers(model.get_submodule("backbone").requires_grad_(False))
        _set_trained((ordered if end == "input" else ordered[::-1])[:unfreeze], True)


def freeze_early(model: nn.Module) -> None:
    """The first layers find edges and colours, and their large maps cost the most to train."""
    ordered = layers(model.get_submodule("backbone"))
    _set_trained(ordered[: int(QUICK_FROZEN_SHARE * len(ordered))], False)


def _set_trained(chosen: list[list[nn.Module]], trained: bool) -> None:
    for layer in chosen:
        for module in layer:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(trained)


def is_frozen(module: nn.Module) -> bool:
    """Whether nothing in it is trained. Unfreezing only a pooling layer leaves a backbone frozen."""
    return not any(parameter.requires_grad for parameter in module.parameters())


def train_mode(model: nn.Module) -> None:
    """Enter training mode, but keep frozen parts from updating their batch-norm statistics."""
    model.train()
    backbone = getattr(model, "backbone", model)
    if is_frozen(backbone):
        backbone.eval()
        return
    for layer in layers(backbone):
        if not any(p.requires_grad for module in layer for p in module.parameters(recurse=False)):
            for module in layer:
                if isinstance(module, _BatchNorm):
                    module.eval()
