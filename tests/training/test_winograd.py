import copy

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

from cropsweep.training import winograd


def assert_close(ours, reference):
    assert ours.shape == reference.shape
    assert (ours - reference).abs().max() <= 1e-4 * reference.abs().max()


@pytest.mark.parametrize("seed", range(40))
def test_any_tile_gives_the_outputs_and_gradients_of_torchs_convolution(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    count, channels, filters, height, width = random.integers(1, [4, 6, 6, 14, 14]).tolist()
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    images = torch.randn(count, channels, height, width).to(memory_format=layout).requires_grad_()
    weight = torch.randn(filters, channels, 3, 3).to(memory_format=layout).requires_grad_()
    ours = winograd._Convolve.apply(images, weight, tuple(random.integers(2, 6, 2).tolist())).relu_()
    reference = functional.conv2d(images.double(), weight.double(), padding=1).relu_()
    gradient = torch.randn_like(ours)
    assert_close(ours, reference)
    for pair in zip(
        *(torch.autograd.grad(y, (images, weight), gradient) for y in (ours, reference)), strict=True
    ):
        assert_close(*pair)


def test_a_resnet_keeps_its_weights_and_predictions_exactly():
    direct = timm.create_model("resnet18", zero_init_last=False).eval()
    winograd.use_winograd(ours := copy.deepcopy(direct))
    images = torch.randn(4, 3, 96, 96)
    assert list(ours.state_dict()) == list(direct.state_dict())
    assert torch.equal(ours(images), direct(images))
    trained, reference = ours.train()(images), direct.train()(images)
    assert not torch.equal(trained, reference)
    assert (trained - reference).abs().max() < 1e-3


@pytest.mark.parametrize(
    "other", [{}, {"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}]
)
def test_every_kind_of_layer_learns_as_before(other):
    direct = nn.Conv2d(128, 96, 3, **{"padding": 1} | other)
    winograd.use_winograd(ours := copy.deepcopy(direct))
    images = torch.randn(16, 128, 10, 10)
    assert winograd.best_tile(images.shape, 96)
    for layer in (ours, direct):
        layer(images).square().sum().backward()
    assert_close(ours.weight.grad, direct.weight.grad)
    assert_close(ours.bias.grad, direct.bias.grad)


@pytest.mark.parametrize("shape", [(16, 16, 80, 80), (64, 128, 112, 112), (0, 256, 14, 14)])
def test_narrow_huge_and_empty_inputs_are_convolved_directly(shape):
    assert winograd.best_tile(shape, shape[1]) is None
