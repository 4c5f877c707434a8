"""The shape that every classification model has."""

from torch import Tensor, nn


class Classifier(nn.Module):
    """Two parts, so that a frozen backbone's output can be computed once and reused."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone  # images → (N, features)
        self.head = head  # (N, features) → logits
        self.averaged_flip: tuple[int, ...] = ()  # the axes of a flip that evaluation averages over

    def forward(self, images: Tensor) -> Tensor:
        if self.training or not self.averaged_flip:
            return self.head(self.backbone(images))
        # The image as it is comes last, since Grad-CAM explains the last feature map.
        return (
            self.head(self.backbone(images.flip(self.averaged_flip))) + self.head(self.backbone(images))
        ) / 2


def linear_head(features: int, num_classes: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(features, num_classes))
