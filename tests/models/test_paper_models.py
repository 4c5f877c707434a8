import pytest
import torch
from torch.nn.functional import cross_entropy

from cropsweep.job import Model
from cropsweep.models.cost import count_gmac
from cropsweep.models.registry import build


def size_of(name, classes, **options):
    with torch.device("meta"), torch.no_grad():
        network = build(Model(name=name, **options), classes, (224, 224), load_weights=False).eval()
        return sum(p.numel() for p in network.parameters()), count_gmac(network, torch.zeros(1, 3, 224, 224))


def test_droughtnet_is_near_its_published_size():
    params, gmac = size_of("mungbean-droughtnet", 6)
    assert params == pytest.approx(107.04e6, rel=0.015)
    assert gmac == pytest.approx(9.27, rel=0.015)


@pytest.mark.parametrize(
    ("option", "value"), [("glaf_blocks", 6), ("transformer_blocks", 3), ("kernel_size", 5)]
)
def test_each_ablated_option_changes_droughtnet(option, value):
    base, changed = size_of("mungbean-droughtnet", 6), size_of("mungbean-droughtnet", 6, **{option: value})
    assert changed[0] > base[0]
    assert changed[1] > base[1]


def test_droughtnet_learns_from_scratch_with_every_parameter():
    torch.manual_seed(0)
    network = build(Model(name="mungbean-droughtnet", width=0.125), 3, (40, 72), load_weights=False)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    labels = torch.arange(9) % 3

    def fresh_images():
        return torch.randn(9, 3, 40, 72) + torch.eye(3)[labels, :, None, None]

    for _ in range(12):
        optimizer.zero_grad()
        cross_entropy(network(fresh_images()), labels).backward()
        optimizer.step()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []
    assert torch.equal(network(fresh_images()).argmax(1), labels)


def test_vgg16_gap_is_vgg16s_convolutions_and_a_small_head():
    assert size_of("vgg16-gap", 4)[0] == 14_714_688 + 2 * 512 + 513 * 4


def test_vgg16_gap_trains_on_a_batch_of_one():
    network = build(Model(name="vgg16-gap", dropout=0.2), 4, (32, 32), load_weights=False)
    network(torch.randn(1, 3, 32, 32)).sum().backward()
    assert network.head[1].p == 0.2
    assert network.backbone.features[0].weight.grad.abs().mean() > 1e-4
