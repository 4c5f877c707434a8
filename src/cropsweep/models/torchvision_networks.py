"""The baselines that torchvision has and timm lacks."""

import torch
from torch import nn
from torchvision.models import get_model

from cropsweep.models.architecture import Request
from cropsweep.models.classifier import Classifier, linear_head


def build(request: Request) -> Classifier:
    backbone = get_model(request.network.split(".")[0])
    if request.weights:
        backbone.load_state_dict(torch.load(request.weights, map_location="cpu", weights_only=True))
    name, last = [item for item in backbone.named_modules() if isinstance(item[1], nn.Linear)][-1]
    backbone.set_submodule(name, nn.Identity())
    head = linear_head(last.in_features, request.num_classes, request.options["drop_rate"])
    return Classifier(backbone, head)
