"""VGG16's convolutions under a pooled head, after Zhang, Yang, Qian and Guo. See models/vgg16-gap.md."""

from collections import OrderedDict

from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from cropsweep.models.architecture import Request
from cropsweep.models.classifier import Classifier

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels, convolutions


class FeatureNorm(nn.BatchNorm1d):
    """Batch norm that takes a batch of one image, which has no variance, by its running statistics."""

    def forward(self, features: Tensor) -> Tensor:
        if len(features) > 1:
            return super().forward(features)
        return functional.batch_norm(
            features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def build(request: Request) -> Classifier:
    layers: list[nn.Module] = []
    inputs = 3
    for channels, convolutions in _STAGES:
        for _ in range(convolutions):
            layers += [nn.Conv2d(inputs, channels, 3, padding=1), nn.ReLU(inplace=True)]
            inputs = channels
        layers.append(nn.MaxPool2d(2))
    backbone = nn.Sequential(
        OrderedDict(features=nn.Sequential(*layers), pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
    )
    if request.weights:
        # Nine tenths of the file are the dense layers, which are never read.
        with safe_open(request.weights, framework="pt") as file:
            backbone.load_state_dict({name: file.get_tensor(name) for name in backbone.state_dict()})
    else:
        _initialise(backbone)
    head = nn.Sequential(
        FeatureNorm(inputs), nn.Dropout(request.options["dropout"]), nn.Linear(inputs, request.num_classes)
    )
    return Classifier(backbone, head)


def _initialise(backbone: nn.Module) -> None:
    """With torch's default scale the signal dies out over 13 convolutions that have no norm layers."""
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
