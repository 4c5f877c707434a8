import pytest
import torch

from cropsweep.job import Model
from cropsweep.models.freezing import is_frozen, layers, set_trainable, train_mode
from cropsweep.models.registry import build


def skeleton(name):
    with torch.device("meta"):
        return build(Model(name=name), 4, (64, 64), load_weights=False)


def trained(module):
    return [name for name, parameter in module.named_parameters() if parameter.requires_grad]


@pytest.mark.parametrize(
    ("unfreeze", "end", "convolutions"),
    [
        (0, "output", slice(0)),
        (1, "output", slice(0)),  # the last layer is a pooling
        (5, "output", slice(10, 13)),
        (5, "input", slice(4)),
        (10, "input", slice(7)),
        (15, "input", slice(11)),
        (99, "input", slice(13)),
        ("all", "output", slice(13)),
    ],
)
def test_vgg_layers_are_counted_with_their_poolings(unfreeze, end, convolutions):
    model = skeleton("vgg16-gap")
    weights = trained(model.backbone)[::2]
    set_trainable(model, 3, "input")  # an earlier stage leaves no trace
    set_trainable(model, unfreeze, end)
    assert trained(model.backbone)[::2] == weights[convolutions]
    assert is_frozen(model.backbone) == (not weights[convolutions])
    assert len(trained(model.head)) == 4


@pytest.mark.parametrize("name", ["resnet18", "vit", "convnext", "mungbean-droughtnet"])
def test_every_parameter_is_in_exactly_one_layer(name):
    backbone = skeleton(name).backbone
    held = [id(p) for layer in layers(backbone) for module in layer for p in module.parameters(recurse=False)]
    assert sorted(held) == sorted(map(id, backbone.parameters()))


def test_only_unfrozen_norm_layers_update_their_statistics():
    model = build(Model(), 2, (64, 64), load_weights=False)
    set_trainable(model, 1, "output")
    assert trained(model.backbone) == ["layer4.1.conv2.weight", "layer4.1.bn2.weight", "layer4.1.bn2.bias"]
    train_mode(model)
    model(torch.randn(2, 3, 64, 64))
    moved = [name for name, mean in model.named_buffers() if name.endswith("running_mean") and mean.any()]
    assert moved == ["backbone.layer4.1.bn2.running_mean"]


def test_a_frozen_backbone_is_in_evaluation_mode_under_a_training_head():
    model = skeleton("alexnet").eval()
    set_trainable(model, 0, "output")
    train_mode(model)
    assert not any(module.training for module in model.backbone.modules())
    assert all(module.training for module in model.head.modules())
