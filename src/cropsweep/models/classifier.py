"""The shape that every classification model has."""

from torch import Tensor, nn


class Classifier(nn.Module):
    """Two parts, so that a frozen backbone's output can be computed once and reused."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone  # images → (N, features)
        self.head = head  # (N, features) → logits

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images))


def linear_head(features: int, num_classes: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(features, num_classes))
