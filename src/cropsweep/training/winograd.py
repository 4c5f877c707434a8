"""Training 3×3 convolutions with fewer multiplications (Lavin and Gray, arXiv:1509.09308).

They are nine tenths of a ResNet's step on a CPU, where torch computes them directly. Here the image is cut
into tiles, and tiles and kernels are moved to a basis in which convolving is one product per entry.
The results are the direct ones up to rounding, about 1e-5 of the largest value.
"""

import itertools
import math
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Tile = tuple[int, int]  # its height and width, in output pixels

_POINTS = (0, 1, -1, 2, -2, 0.5)  # where polynomials are evaluated; more would lose precision
_SIDES = range(2, len(_POINTS))
# In multiplications, fitted to timings on AVX2: moving an entry of a kernel and of a tile, and a direct 3×3.
_KERNEL_COST, _TILE_COST, _DIRECT_COST = 60, 100, 10
_MOST_KEPT = 1 << 24  # values that a layer may hold for its backward pass: 64 MB


def use_winograd(model: nn.Module) -> None:
    """Speed up the model's training steps. Its weights and its predictions stay as they are."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d:
            geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation
            if geometry == ((3, 3), (1, 1), (1, 1), (1, 1)) and (layer.groups, layer.padding_mode) == (
                1,
                "zeros",
            ):
                layer.__class__ = _Conv2d


class _Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        # The gain is in the backward pass.
        learns = self.training and torch.is_grad_enabled() and self.weight.requires_grad
        plain = input.ndim == 4 and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (learns and plain and (tile := best_tile(input.shape, self.out_channels))):
            return super().forward(input)
        outputs = _Convolve.apply(input, self.weight, tile)
        return outputs if self.bias is None else outputs + self.bias[:, None, None]


@lru_cache(maxsize=1024)
def best_tile(shape: tuple[int, ...], filters: int) -> Tile | None:
    """The cheapest, unless convolving directly is. Timing them would make a seeded run vary."""
    count, channels, height, width = shape
    direct = _DIRECT_COST * (count * height * width + _KERNEL_COST) * channels * filters
    costs: dict[Tile | None, int] = {None: direct}
    for tall, wide in itertools.product(_SIDES, _SIDES):
        entries, tiles = (tall + 2) * (wide + 2), count * math.ceil(height / tall) * math.ceil(width / wide)
        if 0 < entries * tiles * channels <= _MOST_KEPT:
            each = (tiles + _KERNEL_COST) * channels * filters + _TILE_COST * tiles * (channels + filters)
            costs[tall, wide] = entries * each
    return min(costs, key=costs.__getitem__)


@cache
def _bases(tile: Tile) -> list[Tensor]:
    """The matrices that move a flattened input tile, kernel and output gradient to the basis."""

    def along(side: int) -> list[Tensor]:
        def powers(count: int) -> Tensor:
            # The last row is the point at infinity, where a polynomial is its leading coefficient.
            rows = [[point**power for power in range(count)] for point in _POINTS[: side + 1]]
            return torch.tensor([*rows, [0] * (count - 1) + [1]], dtype=torch.float64)

        return [powers(side + 2).inverse().T.contiguous(), powers(3), powers(side)]

    return [torch.kron(down, across).float() for down, across in zip(*map(along, tile), strict=True)]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, tile: Tile) -> Tensor:
        for_inputs, for_kernels, for_outputs = _bases(tile)
        (count, channels, height, width), (tall, wide) = images.shape, tile
        entries, filters = len(for_inputs), len(weight)
        padded = functional.pad(
            images.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % wide, 1, 1 + -height % tall)
        )
        tiles = padded.unfold(1, tall + 2, tall).unfold(2, wide + 2, wide).permute(4, 5, 0, 1, 2, 3)
        down, across = tiles.shape[3:5]
        inputs = (for_inputs @ tiles.reshape(entries, -1)).view(entries, -1, channels)
        kernels = (for_kernels @ weight.permute(0, 2, 3, 1).reshape(filters, 9, channels)).transpose(0, 1)
        context.save_for_backward(inputs, kernels)
        context.tile = tile
        outputs = for_outputs.T @ (inputs @ kernels.mT).view(entries, -1)
        outputs = outputs.view(tall, wide, count, down, across, filters).permute(2, 3, 0, 4, 1, 5)
        joined = outputs.reshape(count, down * tall, across * wide, filters)[:, :height, :width]
        return joined.permute(0, 3, 1, 2).clone(memory_format=torch.channels_last)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (inputs, kernels), (tall, wide) = context.saved_tensors, context.tile
        for_inputs, for_kernels, for_outputs = _bases(context.tile)
        (count, filters, height, width), (entries, _, channels) = gradient.shape, inputs.shape
        down, across = math.ceil(height / tall), math.ceil(width / wide)
        padded = functional.pad(gradient.permute(0, 2, 3, 1), (0, 0, 0, -width % wide, 0, -height % tall))
        tiles = padded.reshape(count, down, tall, across, wide, filters).permute(2, 4, 0, 1, 3, 5)
        outputs = (for_outputs @ tiles.reshape(tall * wide, -1)).view(entries, -1, filters)

        of_weight = for_kernels.T @ (outputs.mT @ inputs).transpose(0, 1)
        of_tiles = for_inputs.T @ (outputs @ kernels).view(entries, -1)
        of_tiles = of_tiles.view(tall + 2, wide + 2, count, down, across, channels).permute(2, 3, 0, 4, 1, 5)
        # An input tile overlaps the next by two pixels each way.
        summed = gradient.new_zeros(count, down + 1, tall, across + 1, wide, channels)
        for row, part in enumerate(of_tiles.split(tall, 2)):
            for column, corner in enumerate(part.split(wide, 4)):
                target = summed[:, row : row + down, : corner.shape[2], column : column + across]
                target[..., : corner.shape[4], :] += corner
        of_images = summed.flatten(3, 4).flatten(1, 2)[:, 1 : height + 1, 1 : width + 1].contiguous()
        return of_images.permute(0, 3, 1, 2), of_weight.unflatten(1, (3, 3)).permute(0, 3, 1, 2), None
