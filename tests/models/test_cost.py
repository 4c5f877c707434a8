import pytest
import torch
from torch import nn

from cropsweep.job import Model
from cropsweep.models.cost import count_gmac, measure
from cropsweep.models.freezing import set_trainable, train_mode
from cropsweep.models.registry import build


def test_resnet18_costs_what_is_published_and_is_left_as_it_was():
    model = build(Model(), 1000, (224, 224), load_weights=False)
    set_trainable(model, 2, "output")
    train_mode(model)
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    modes = [module.training for module in model.modules()]

    cost = measure(model, torch.zeros(1, 3, 224, 224))

    assert cost.params == 11_689_512
    assert cost.gmac == pytest.approx(1.81, abs=0.01)
    assert cost.size_mb == pytest.approx(46.8, abs=0.1)
    assert cost.latency_ms > 0
    assert modes == [module.training for module in model.modules()]
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())


def test_attention_is_counted():
    class Attention(nn.Module):
        def forward(self, tokens):
            return nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)

    heads, tokens, features = 3, 50, 16
    gmac = count_gmac(Attention(), torch.zeros(1, heads, tokens, features))
    assert gmac * 1e9 == pytest.approx(2 * heads * tokens**2 * features)
