"""Grad-CAM (Selvaraju et al. 2017): which parts of an image raised a network's answer.

The layer is found, not named: it is the last feature map that the answer depends on. Each position keeps its
own gradient, as in HiResCAM (Draelos and Carin 2020), which under a pooled head is plain Grad-CAM.

A class token gathers its evidence over several blocks, and a patch's signed products mostly cancel. So for
patch tokens the positive products are summed, as in LayerCAM (Jiang et al. 2021), over the last few layers.

A module with parallel branches may list them as `explained_branches = {title: attribute}`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cropsweep.errors import InputError

SIDE = 64  # of a finished map, along the image's longer side
_AT_ONCE = 4  # gradients need every layer's output, so memory limits the batch
_STRIDES = (32, 16, 14, 8, 64, 4, 7, 2)
_TOKEN_LAYERS = 5  # the norms of the last three blocks that the answer depends on
_MOST_EXTRA_TOKENS = 8  # class, distillation and register tokens, which come first

# From a layer's output to (N, channels, rows, columns).
_AsGrid = Callable[[Tensor], Tensor]


def heatmaps(
    model: nn.Module, inputs: Tensor, targets: Sequence[int], shapes: Sequence[tuple[int, ...]]
) -> list[dict[str, np.ndarray]]:
    """Each image's map from 0 to 1, by branch; "" names a network's only map.

    `model` is in evaluation mode. `targets` are the outputs to explain, and `shapes` the height and width
    of each image, which lies in the middle of its input.
    """
    found = []
    for start in range(0, len(inputs), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        with torch.inference_mode(False), torch.enable_grad():
            grids = _relevance(model, inputs[part].clone().requires_grad_(), targets[part])
        for index, shape in enumerate(shapes[part]):
            found.append(
                {name: _over_image(grid[index], inputs.shape[2:], shape) for name, grid in grids.items()}
            )
    return found


def _relevance(model: nn.Module, inputs: Tensor, targets: Sequence[int]) -> dict[str, Tensor]:
    layers: dict[str, list[tuple[Tensor, _AsGrid]]] = {}
    with ExitStack() as hooks:
        for title, branch in _branches(model).items():

            def note(module: nn.Module, _: object, output: object, title: str = title) -> None:
                if not isinstance(output, Tensor) or not output.requires_grad:
                    return
                if as_grid := _layout(module, output, inputs.shape):
                    layers[title].append((output, as_grid))

            layers[title] = []
            for name, module in branch.named_modules():
                # Inside attention, (heads, tokens, features) can pass for a feature map.
                if ".attn." not in f".{name}":
                    hooks.enter_context(module.register_forward_hook(note))
        outputs = model(inputs).float()
    if outputs.shape[1] == 1:  # a regressor's output is the distance from the training mean
        score = outputs.abs().sum()
    else:  # what raises every class alike decides nothing
        score = (outputs - outputs.mean(1, keepdim=True))[range(len(outputs)), list(targets)].sum()
    return {title: _from_last_layers(score, candidates) for title, candidates in layers.items()}


def _branches(model: nn.Module) -> dict[str, nn.Module]:
    for module in model.modules():
        if named := getattr(module, "explained_branches", None):
            return {title: module.get_submodule(name) for title, name in named.items()}
    return {"": model}


def _from_last_layers(score: Tensor, layers: list[tuple[Tensor, _AsGrid]]) -> Tensor:
    """Under a class token, the very last patch tokens reach nothing, so their gradient is zero."""
    of_tokens: list[Tensor] = []
    for output, as_grid in reversed(layers):
        if len(of_tokens) == _TOKEN_LAYERS or (of_tokens and output.ndim == 4):
            break
        (gradient,) = torch.autograd.grad(score, output, retain_graph=True, allow_unused=True)
        if gradient is not None and as_grid(gradient).any():
            products = as_grid(gradient * output.detach()).float()
            if output.ndim == 4:
                return products.sum(1).cpu()
            of_tokens.append(products.relu().sum(1))
    if not of_tokens:
        raise InputError("This network has no feature map or patch tokens, which a heatmap is made from.")
    total = torch.stack(of_tokens).sum(0)
    return (total - total.amin((1, 2), keepdim=True)).cpu()  # some of every token's products are positive


def _layout(module: nn.Module, output: Tensor, input_shape: Sequence[int]) -> _AsGrid | None:
    count, _, height, width = input_shape
    if output.ndim == 4 and len(output) == count:
        first, second, third = output.shape[1:]
        if _spans(second, third, height, width):
            return lambda values: values
        if _spans(first, second, height, width):
            return lambda values: values.permute(0, 3, 1, 2)
    elif output.ndim == 3 and len(output) == count and isinstance(module, nn.LayerNorm | nn.RMSNorm):
        for stride in _STRIDES:
            for whole in (math.floor, math.ceil):
                rows, columns = whole(height / stride), whole(width / stride)
                if rows * columns > 1 and 0 <= output.shape[1] - rows * columns <= _MOST_EXTRA_TOKENS:
                    return lambda values: values[:, -rows * columns :].mT.unflatten(2, (rows, columns))
    return None


def _spans(rows: int, columns: int, height: int, width: int) -> bool:
    """Whether a grid has the image's shape, but for rounding and unpadded edges, or is pooled to a square."""
    slack = 2 * max(height, width) / min(height, width)
    has_shape = abs(rows * width - columns * height) <= slack * min(height, width)
    return rows * columns > 1 and (has_shape or rows == columns)


def _over_image(grid: Tensor, canvas: Sequence[int], shape: tuple[int, ...]) -> np.ndarray:
    """The part of the map that lies over the image, without the padding around it."""
    whole = functional.interpolate(grid[None, None], tuple(canvas), mode="bilinear")
    top, left = (canvas[0] - shape[0]) // 2, (canvas[1] - shape[1]) // 2
    own = whole[..., top : top + shape[0], left : left + shape[1]]
    size = [max(1, round(side * SIDE / max(shape[:2]))) for side in shape[:2]]
    heat = functional.interpolate(own, size, mode="area")[0, 0].relu()
    return (heat / heat.max().clamp_min(1e-20)).numpy()
