"""YOLOv5's blocks. They compute what the design says, in the order that costs a CPU least."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Spatial(nn.Module):
    """Convolution, batch norm and SiLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self._activate(self.convolution(features))

    def _activate(self, sums: Tensor) -> Tensor:
        return functional.silu(self.norm(sums), inplace=not torch.is_grad_enabled())


class Pointwise(Spatial):
    """The 1×1 kind, over the concatenation of its maps. `coarse` comes first, enlarged to twice its size.

    The concatenation is never made: its gradient would be slices, which every later kernel reads slowly.
    And `coarse` is multiplied before it is enlarged, for a quarter of the work.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, kernel=1)

    def forward(self, *maps: Tensor, coarse: Tensor | None = None) -> Tensor:
        parts = maps if coarse is None else (coarse, *maps)
        weights = self.convolution.weight.flatten(1).T.split([part.shape[1] for part in parts])
        sums = _pixels(parts[0]) @ weights[0]
        if coarse is not None:
            sums = _pixels(functional.interpolate(_as_map(sums, coarse), scale_factor=2))
        for part, weight in zip(parts[1:], weights[1:], strict=True):
            sums = torch.addmm(sums, _pixels(part), weight)
        return self._activate(_as_map(sums, maps[0]))


class CrossStage(nn.Module):
    """C3: half of the channels pass through bottlenecks, and half around them."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self._residual = outputs // 2, residual
        self.enter = Pointwise(inputs, outputs)  # the design's two convolutions, side by side
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(Pointwise(half, half), Spatial(half, half)) for _ in range(depth)
        )
        self.merge = Pointwise(outputs, outputs)

    def forward(self, *maps: Tensor, coarse: Tensor | None = None) -> Tensor:
        deep, around = self.enter(*maps, coarse=coarse).chunk(2, 1)
        for bottleneck in self.bottlenecks:
            deep = bottleneck(deep) + deep if self._residual else bottleneck(deep)
        return self.merge(deep, around)


class PyramidPooling(nn.Module):
    """SPPF: the maxima over 1, 5, 9 and 13 cells a side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.narrow, self.merge = Pointwise(inputs, outputs // 2), Pointwise(2 * outputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        maps = [self.narrow(features)]
        for _ in range(3):
            maps.append(functional.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.merge(*maps)


def _pixels(features: Tensor) -> Tensor:
    """A row per pixel: a view, where the channels are stored last."""
    return features.permute(0, 2, 3, 1).flatten(0, 2)


def _as_map(pixels: Tensor, like: Tensor) -> Tensor:
    return pixels.unflatten(0, (-1, *like.shape[2:])).permute(0, 3, 1, 2)
