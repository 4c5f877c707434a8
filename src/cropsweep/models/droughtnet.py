"""Mungbean-droughtNet, after Jiang, Liu et al. (2025). See models/mungbean-droughtnet.md."""

from __future__ import annotations

import math
from typing import ClassVar

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from cropsweep.models.architecture import Request
from cropsweep.models.classifier import Classifier
from cropsweep.models.table import DroughtNetOptions

_B_BLOCKS = 11
_ATTENTION_HEADS = 3
_STRIDE = 32  # of either branch
_GLAF_CHANNELS = 896  # The paper gives none. This width comes nearest to its parameters and GMac together.


def _scaled(channels: int, width: float, multiple: int = 8) -> int:
    return max(1, round(channels * width / multiple)) * multiple


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, gain: float = 1) -> nn.Sequential:
    norm = nn.BatchNorm2d(outputs)
    nn.init.constant_(norm.weight, gain)
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), norm)


def _separable(inputs: int, outputs: int, kernel: int = 3, gain: float = 1) -> nn.Sequential:
    depthwise = nn.Conv2d(inputs, inputs, kernel, padding=kernel // 2, groups=inputs, bias=False)
    return nn.Sequential(depthwise, *_convolution(inputs, outputs, 1, gain=gain))


# Each residual branch starts quiet, so that the untrained network is shallow in effect and learns at once.
_BRANCH_GAIN = 0.1


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, *branch: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        same_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same_shape else _convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return self.branch(features) + self.shortcut(features)


def _a_block(inputs: int, middle: int, outputs: int, kernel: int) -> Residual:
    """Two separable convolutions, then half the resolution."""
    branch = (
        nn.ReLU(),
        _separable(inputs, middle, kernel),
        nn.ReLU(inplace=True),
        _separable(middle, outputs, kernel),
        nn.MaxPool2d(3, 2, 1),
    )
    return Residual(inputs, outputs, 2, *branch)


def _b_block(channels: int) -> Residual:
    """Three separable convolutions that keep the shape."""
    branch: list[nn.Module] = []
    for gain in (1, 1, _BRANCH_GAIN):
        branch += [nn.ReLU(), _separable(channels, channels, gain=gain)]
    return Residual(channels, channels, 1, *branch)


def _bottleneck(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    branch = (
        _convolution(inputs, middle, 1),
        nn.ReLU(inplace=True),
        _convolution(middle, middle, 3, stride=2),
        nn.ReLU(inplace=True),
        _convolution(middle, outputs, 1, gain=_BRANCH_GAIN),
    )
    return nn.Sequential(Residual(inputs, outputs, 2, *branch), nn.ReLU(inplace=True))


class Gate(nn.Module):
    """Weighs each feature by what surrounds it (local) and by the whole image (global)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local, self.pooled = (
            nn.Sequential(
                nn.Conv2d(channels, channels // 4, 1),
                nn.ReLU(inplace=True),
                nn.Conv2d(channels // 4, channels, 1),
            )
            for _ in range(2)
        )

    def forward(self, features: Tensor) -> Tensor:
        summary = features.mean((2, 3), keepdim=True)
        return features * torch.sigmoid(self.local(features) + self.pooled(summary))


def _glaf_block(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    branch = (
        _convolution(inputs, outputs, 3, stride),
        nn.ReLU(inplace=True),
        _convolution(outputs, outputs, 3, gain=_BRANCH_GAIN),
        Gate(outputs),
    )
    return nn.Sequential(Residual(inputs, outputs, stride, *branch), nn.ReLU(inplace=True))


class Transformer(nn.Module):
    """A vision transformer whose patches are the cells of a feature map. It returns the class token."""

    def __init__(self, inputs: int, features: int, cells: int, blocks: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(inputs, features, 1)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, features))
        self.positions = nn.Parameter(0.02 * torch.randn(1, cells + 1, features))
        self.blocks = nn.Sequential(
            *(Block(features, _ATTENTION_HEADS, qkv_bias=True) for _ in range(blocks))
        )
        self.norm = nn.LayerNorm(features)

    def forward(self, features: Tensor) -> Tensor:
        patches = self.patches(features).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], dim=1)
        return self.norm(self.blocks(tokens + self.positions)[:, 0])


def _local_branch(options: DroughtNetOptions) -> tuple[nn.Module, int]:
    first, stem, a1, a2, a3, a4, widened, features = (
        _scaled(channels, options.width) for channels in (32, 64, 128, 256, 728, 1024, 1536, 2048)
    )
    kernel = options.kernel_size
    branch = nn.Sequential(
        _convolution(3, first, 3, stride=2),
        nn.ReLU(inplace=True),
        _convolution(first, stem, 3),
        _a_block(stem, a1, a1, kernel),
        _a_block(a1, a2, a2, kernel),
        _a_block(a2, a3, a3, kernel),
        *(_b_block(a3) for _ in range(_B_BLOCKS)),
        _a_block(a3, a3, a4, kernel),
        _separable(a4, widened),
        nn.ReLU(inplace=True),
        _separable(widened, features),
        nn.ReLU(inplace=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    return branch, features


def _global_branch(options: DroughtNetOptions, image_size: tuple[int, int]) -> tuple[nn.Module, int]:
    stem, middle, first, second, glaf = (
        _scaled(channels, options.width) for channels in (64, 128, 256, 512, _GLAF_CHANNELS)
    )
    features = _scaled(192, options.width, multiple=8 * _ATTENTION_HEADS)
    cells = math.prod(math.ceil(side / _STRIDE) for side in image_size)
    branch = nn.Sequential(
        _convolution(3, stem, 7, stride=2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        _bottleneck(stem, stem, first),
        _bottleneck(first, middle, second),
        _glaf_block(second, glaf, stride=2),
        *(_glaf_block(glaf, glaf, stride=1) for _ in range(options.glaf_blocks - 1)),
        Transformer(glaf, features, cells, options.transformer_blocks),
    )
    return branch, features


class Branches(nn.Module):
    explained_branches: ClassVar = {"local branch": "lfem", "global branch": "gfem"}  # for Grad-CAM

    def __init__(self, options: DroughtNetOptions, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.lfem, local_features = _local_branch(options)
        self.gfem, global_features = _global_branch(options, image_size)
        self.features = local_features + global_features

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.lfem(images), self.gfem(images)], dim=1)


def build(request: Request) -> Classifier:
    backbone = Branches(DroughtNetOptions(**request.options), request.image_size)
    features = backbone.features
    head = nn.Sequential(nn.Linear(features, features), nn.Tanh(), nn.Linear(features, request.num_classes))
    return Classifier(backbone, head)
