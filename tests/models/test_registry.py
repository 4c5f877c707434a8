import subprocess
import sys

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from cropsweep.errors import InputError
from cropsweep.job import Model
from cropsweep.models import registry
from cropsweep.models.table import TABLE
from cropsweep.models.weights import weights_file

CLASSIFIERS = [name for name, entry in TABLE.items() if entry.kind == "classifier"]


@pytest.fixture
def no_downloads(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)


@pytest.mark.parametrize("name", [*CLASSIFIERS, "deit_tiny_distilled_patch16_224", "regnetx_002"])
def test_every_model_keeps_the_contract(name):
    model = Model(name=name)
    assert all(value > 0 for value in registry.describe(model).train_defaults.values())
    with torch.device("meta"):
        network = registry.build(model, 5, (64, 128), load_weights=False)
        network = network.to(memory_format=torch.channels_last)
        features = network.backbone(torch.zeros(2, 3, 64, 128))
        logits = network.head(features)
    assert features.ndim == 2
    assert logits.shape == (2, 5)
    # DistributedDataParallel fails on a parameter that the loss does not reach.
    assert {id(parameter) for parameter in network.parameters()} == parameters_behind(logits)


def parameters_behind(output):
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def test_every_tag_in_the_table_is_one_that_timm_publishes():
    for entry in registry.catalogue():
        if (entry.weights or "").startswith("timm/"):
            assert timm.models.get_pretrained_cfg(entry.network).hf_hub_id == entry.weights


def test_the_catalogue_needs_no_torch():
    script = "import sys; from cropsweep.models.registry import catalogue; catalogue(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "torch" not in modules.stdout.split()


def test_facts():
    resnet = registry.describe(Model(name="resnet18"))
    assert (resnet.pretrained, resnet.weights, resnet.fixed_size) == (True, "timm/resnet18.a1_in1k", None)
    assert registry.describe(Model(name="resnet18", pretrained=False)).weights is None
    assert registry.describe(Model(name="resnet18.tv_in1k")).weights == "timm/resnet18.tv_in1k"
    assert not registry.describe(Model(name="mungbean-droughtnet")).pretrained
    vit = registry.describe(Model(name="vit"))
    assert (vit.fixed_size, vit.mean) == ((224, 224), (0.5, 0.5, 0.5))
    short, long = (registry.describe(Model(name=name)) for name in ("mobilenetv3", "mobilenetv3_small_100"))
    assert short == long


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"name": "resnet-18"}, "Did you mean 'resnet18'"),
        ({"name": "resnet18.a1_in1"}, "Did you mean 'resnet18.a1_in1k'"),
        ({"name": "mungbean-droughtnet", "glaf_block": 4}, "Did you mean 'glaf_blocks'"),
        ({"name": "mungbean-droughtnet", "kernel_size": 4}, "kernel_size .* odd"),
        ({"name": "mungbean-droughtnet", "glaf_blocks": 0}, "glaf_blocks .* cannot be 0"),
        ({"name": "vgg16-gap", "dropout": "much"}, "dropout .* cannot be 'much'"),
        ({"name": "mungbean-droughtnet", "pretrained": True}, "no pretrained weights"),
        ({"name": "efficientnetv2_s"}, "efficientnetv2_s has no pretrained weights.*pretrained=false"),
        ({"name": "vit", "depth": 2}, "do not fit model.depth=2"),
    ],
)
def test_a_bad_model_section_is_refused_with_the_remedy(section, message):
    with pytest.raises(InputError, match=message):
        registry.describe(Model(**section))


def test_check_input():
    registry.check_input(Model(name="alexnet"), (64, 64))
    with pytest.raises(InputError, match=r"alexnet cannot take images of 32×48.*train\.image_size"):
        registry.check_input(Model(name="alexnet"), (32, 48))
    with pytest.raises(InputError, match="drop_path_rate"):
        registry.check_input(Model(name="densenet121", drop_path_rate=0.1), (64, 64))


def test_timm_options_reach_the_network():
    with torch.device("meta"):
        network = registry.build(Model(drop_rate=0.3, drop_path_rate=0.2), 2, (64, 64), load_weights=False)
    assert network.head[0].p == 0.3
    assert network.backbone.layer4[-1].drop_path.drop_prob == pytest.approx(0.2)


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_100"])
def test_cached_weights_load_whole_without_the_network(name, request):
    model = Model(name=name)
    registry.fetch_weights(model)
    request.getfixturevalue("no_downloads")
    registry.fetch_weights(model)
    saved = load_file(weights_file(registry.describe(model).weights))
    heads = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        network = registry.build(model, 3, (64, 64), load_weights=True)
        heads.append(network.head[-1].weight)
    assert all(torch.equal(tensor, saved[key]) for key, tensor in network.backbone.state_dict().items())
    assert torch.equal(heads[0], heads[1])
    assert not torch.equal(heads[0], heads[2])


@pytest.mark.parametrize("name", ["resnet10t", "alexnet"])
def test_weights_that_cannot_be_had_are_an_error(name, no_downloads, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(InputError, match=r"no route.*model\.pretrained=false"):
        registry.build(Model(name=name), 2, (64, 64), load_weights=True)
    registry.fetch_weights(Model(name=name, pretrained=False))


def test_torchvision_weights_load_from_its_cache(no_downloads, monkeypatch, tmp_path):
    from torchvision.models import ShuffleNet_V2_X1_0_Weights, shufflenet_v2_x1_0

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    file = tmp_path / "hub/checkpoints" / ShuffleNet_V2_X1_0_Weights.IMAGENET1K_V1.url.rsplit("/", 1)[1]
    file.parent.mkdir(parents=True)
    original = shufflenet_v2_x1_0()
    torch.save(original.state_dict(), file)
    network = registry.build(Model(name="shufflenetv2"), 2, (64, 64), load_weights=True)
    assert torch.equal(network.backbone.conv5[0].weight, original.conv5[0].weight)


def test_vgg16_gap_computes_vgg16s_features_from_its_weights(monkeypatch, tmp_path):
    vgg = timm.create_model("vgg16", num_classes=0, mlp_ratio=0.01)
    save_file(vgg.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(registry, "weights_file", lambda tag: tmp_path / "model.safetensors")
    network = registry.build(Model(name="vgg16-gap"), 4, (32, 64), load_weights=True)
    images = torch.randn(1, 3, 32, 64)
    torch.testing.assert_close(network.backbone(images), vgg.forward_features(images).mean((2, 3)))
