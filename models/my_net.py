"""A worked example of a model of your own: a timm backbone under attention pooling.

    cropsweep run leaves/ model=models/my_net.py:build "ablate.model.heads=[0,1,4]"

docs/own-model.md describes what such a file must do.
"""

import timm
from torch import Tensor, nn


class AttentionPooled(nn.Module):
    """Each head learns where to look, so a small lesion is not averaged away with the healthy leaf."""

    def __init__(self, backbone: nn.Module, num_classes: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.backbone = backbone  # this name lets train.stages freeze it
        channels = backbone.num_features
        self.attention = nn.Conv2d(channels, heads, 1) if heads else None
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(channels * max(heads, 1), num_classes))

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone.forward_features(images)
        if self.attention is None:
            return self.head(features.mean((2, 3)))
        weights = self.attention(features).flatten(2).softmax(2)
        return self.head((weights @ features.flatten(2).mT).flatten(1))


def build(
    num_classes: int,
    pretrained: bool = True,
    backbone: str = "resnet18",
    heads: int = 2,
    dropout: float = 0.1,
) -> nn.Module:
    """`heads=0` is plain average pooling: the ablation's baseline."""
    network = timm.create_model(backbone, pretrained=pretrained, num_classes=0)
    return AttentionPooled(network, num_classes, heads, dropout)
