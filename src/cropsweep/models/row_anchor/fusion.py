"""The feature distillation network (FDN), and non-local attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

GROUPS = 8


class FeatureDistillation(nn.Module):
    """The paper's equations 1 to 3: from the backbone's maps F to the students I and the teachers O."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 1, bias=False), nn.BatchNorm2d(width)) for count in channels
        )
        # The deepest M has no deeper neighbour, and the shallowest O no shallower one.
        self.top_down = nn.ModuleList(_Fusion(inputs, width) for inputs in (2, 2, 2, 1))
        self.bottom_up = nn.ModuleList(_Fusion(inputs, width) for inputs in (2, 3, 3, 3))

    def forward(self, maps: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        inputs = [reduce(features) for reduce, features in zip(self.reduce, maps, strict=True)]
        middles: list[Tensor] = []
        for own, fuse in zip(inputs[::-1], self.top_down[::-1], strict=True):
            deeper = [functional.interpolate(m, own.shape[2:], mode="bilinear") for m in middles[:1]]
            middles.insert(0, fuse(own, *deeper))
        outputs: list[Tensor] = []
        for own, middle, fuse in zip(inputs, middles, self.bottom_up, strict=True):
            outputs.append(fuse(own, middle, *(_halved(shallower, own) for shallower in outputs[-1:])))
        return inputs, outputs


class _Fusion(nn.Module):
    """A grouped convolution of a weighted mean. The weights, α, β and λ, are learnt and stay positive."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.log_weights = nn.Parameter(torch.zeros(inputs)) if inputs > 1 else None
        self.convolve = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, groups=GROUPS, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        )

    def forward(self, *maps: Tensor) -> Tensor:
        if self.log_weights is None:
            return self.convolve(*maps)
        shares = self.log_weights.softmax(0)
        mean = maps[0] * shares[0]
        for index in range(1, len(maps)):
            mean = mean + maps[index] * shares[index]
        return self.convolve(mean)


def _halved(features: Tensor, like: Tensor) -> Tensor:
    # Some backbones round an odd side up, and others down.
    return functional.max_pool2d(features, 2, ceil_mode=True)[:, :, : like.shape[2], : like.shape[3]]


class NonLocal(nn.Module):
    """The paper's equation 8, which does not scale the products of queries and keys."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Conv2d(channels, channels // 8, 1) for _ in range(3))
        self.output = nn.Conv2d(channels // 8, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        query, key, value = (
            part(features).flatten(2).mT[:, None] for part in (self.query, self.key, self.value)
        )
        gathered = functional.scaled_dot_product_attention(query, key, value, scale=1.0)
        return features + self.output(gathered[:, 0].mT.unflatten(2, features.shape[2:]))
