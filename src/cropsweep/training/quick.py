"""Quick fine-tuning: what `train.quick` changes. docs/performance.md has the comparisons behind it."""

from collections.abc import Iterable

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cropsweep.models.freezing import layers

# Of the backbone's layers. The first ones find edges and colours, and their large maps cost most to train.
FROZEN_SHARE = 0.3
WARM_UP = 0.3


def freeze(model: nn.Module) -> None:
    """The first layers, and every batch norm: a small batch's statistics are noise that slows learning."""
    ordered = layers(model.get_submodule("backbone"))
    early = [module for layer in ordered[: int(FROZEN_SHARE * len(ordered))] for module in layer]
    for module in [*early, *batch_norms(model)]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.get_submodule("backbone").modules() if isinstance(module, _BatchNorm)]


def steady(parameters: Iterable[Tensor]) -> None:
    """Centre each filter's gradient (Yong et al. 2020), then clip them all.

    A filter's inputs are mostly positive, so moving all of its weights one way shifts its whole output.
    A frozen batch norm does not take that shift out again.
    """
    trained = [parameter for parameter in parameters if parameter.grad is not None]
    for gradient in (parameter.grad for parameter in trained):
        # A filter with a single weight would be left with nothing.
        if gradient is not None and gradient.ndim == 4 and gradient[0].numel() > 1:
            gradient.sub_(gradient.mean((1, 2, 3), keepdim=True))
    nn.utils.clip_grad_norm_(trained, 1, foreach=trained[0].device.type != "mps")
