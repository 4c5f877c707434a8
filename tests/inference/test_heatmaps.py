import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import cropsweep
from cropsweep.job import Model
from cropsweep.models import registry
from cropsweep.models.grad_cam import heatmaps
from cropsweep.runs import Run
from cropsweep.tasks.heatmaps import from_table

SIZE = (32, 48)
VIT = {"img_size": SIZE, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
SWIN = {
    "img_size": SIZE,
    "patch_size": 4,
    "embed_dim": 16,
    "depths": (1, 1),
    "num_heads": (1, 2),
    "window_size": 2,
}
NETWORKS = {
    "resnet": lambda outputs: timm.create_model("test_resnet", num_classes=outputs, output_stride=8),
    "vit": lambda outputs: timm.create_model("vit_tiny_patch16_224", num_classes=outputs, **VIT),
    "deit": lambda outputs: timm.create_model("deit_tiny_distilled_patch16_224", num_classes=outputs, **VIT),
    "swin": lambda outputs: timm.create_model("swin_tiny_patch4_window7_224", num_classes=outputs, **SWIN),
    "own": lambda outputs: nn.Sequential(
        nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, outputs)
    ),
}


def planted(count, size=SIZE, side=8, classes=3):
    """Noise with one square, whose colour is the class, and the square's mask."""
    images, labels, cues = (
        0.3 * torch.randn(count, 3, *size),
        torch.arange(count) % classes,
        torch.zeros(count, *size),
    )
    for image, label, cue in zip(images, labels, cues, strict=True):
        top, left = (side * int(torch.randint(length // side, ())) for length in size)
        cue[top : top + side, left : left + side] = 1
        image[label] += 2 * cue
    return images, labels, cues.numpy()


def fitted(model, loss, steps, rate, **sizes):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(steps):
        images, labels, _ = planted(15, **sizes)
        loss(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def peaks_on_cue(maps, cues):
    stretched = [np.asarray(Image.fromarray(heat).resize(cues.shape[:0:-1])) for heat in maps]
    return np.mean([cue.flat[heat.argmax()] for heat, cue in zip(stretched, cues, strict=True)])


@pytest.mark.parametrize("name", NETWORKS)
def test_maps_peak_on_a_planted_cue(name):
    torch.manual_seed(0)
    model = fitted(NETWORKS[name](3), nn.functional.cross_entropy, 50, 0.003)
    images, labels, cues = planted(24)
    maps = heatmaps(model.requires_grad_(False), images, labels.tolist(), [SIZE] * 24)
    assert peaks_on_cue([one[""] for one in maps], cues) >= 0.4  # chance gives 0.04


def test_a_regressors_map_shows_what_lowers_its_value_too():
    torch.manual_seed(0)
    model = fitted(
        NETWORKS["own"](1),
        lambda out, labels: (out[:, 0] - 2 * labels + 1).square().mean(),
        150,
        0.03,
        classes=2,
    )
    images, _, cues = planted(24, classes=2)
    assert peaks_on_cue([one[""] for one in heatmaps(model, images, [0] * 24, [SIZE] * 24)], cues) >= 0.9


def test_both_branches_of_droughtnet_follow_the_cue():
    """Their cells are 32 pixels wide and see far beyond that, so the image is a long strip."""
    torch.manual_seed(0)
    sizes = {"size": (32, 256), "side": 32}
    settings = Model(name="mungbean-droughtnet", width=0.06, glaf_blocks=1, transformer_blocks=1)
    model = registry.build(settings, 3, sizes["size"], False)
    branches = [model.backbone.lfem, model.backbone.gfem]
    # Each learns with a head of its own, as otherwise one may leave the work to the other.
    heads = [nn.Linear(branch(torch.zeros(2, 3, 32, 256)).shape[1], 3, bias=False) for branch in branches]
    for branch, head in zip(branches, heads, strict=True):
        fitted(nn.Sequential(branch, head), nn.functional.cross_entropy, 40, 0.005, **sizes)
    model.head = nn.Linear(model.backbone.features, 3, bias=False)
    model.head.weight.data = torch.cat([head.weight.data for head in heads], 1)
    images, labels, cues = planted(24, **sizes)
    maps = heatmaps(model.eval(), images, labels.tolist(), [sizes["size"]] * 24)
    assert list(maps[0]) == ["local branch", "global branch"]
    for branch in maps[0]:
        peaks = [one[branch].mean(0).argmax() / one[branch].shape[1] * 256 for one in maps]
        centres = cues[:, 0].argmax(1) + 16
        assert np.median(np.abs(peaks - centres)) <= 24  # chance gives 75


def test_a_map_leaves_out_the_padding():
    model = NETWORKS["own"](2)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    model[0].weight.data[0], model[4].weight.data[0, 0] = 1, 1
    inputs = torch.zeros(1, 3, 32, 32)
    inputs[..., 8:12, 28:] = 1  # the top right corner of an image that is half as high
    heat = heatmaps(model, inputs, [0], [(16, 32, 3)])[0][""]
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert heat.shape == (32, 64) and row < 8 and column >= 56


def test_a_network_without_a_feature_map_trains_and_says_so_when_asked(trained, tmp_path):
    network = "Sequential(Flatten(), Linear(768, num_classes))"
    (tmp_path / "flat.py").write_text(f"from torch.nn import *\ndef build(num_classes): return {network}")
    settings = {"model": f"{tmp_path}/flat.py:build", "train.epochs": 1, "train.image_size": 16}
    data = trained("classify").data
    assert not cropsweep.run(data, settings, out=tmp_path / "out", quiet=True).failures
    with pytest.raises(cropsweep.InputError, match="no feature map"):
        cropsweep.load(tmp_path / "out").predict(data / "a/0.png", explain=True)


def test_a_trial_stores_the_maps_that_predict_gives(trained, command, tmp_path):
    run = trained("classify")
    model = run.load()
    folder = Run(run.out).trial(model.trials[0])
    stored, images = from_table(folder.heatmaps()), folder.test_images()
    assert [one.truth for one in stored if not one.mistake] == ["a", "b", "c"]
    mistakes = [one for one in stored if one.mistake]
    found = model.predict([run.data / images[one.image] for one in mistakes], explain=True)
    assert mistakes
    for one, prediction in zip(mistakes, found, strict=True):
        assert one.answer[0] == prediction.label != one.truth
        np.testing.assert_allclose(one.heat, prediction.heatmaps[""], atol=0.01)
    assert command("predict", run.out, run.data / "a", "--pictures", "maps", "--ensemble")[0] == 0
    assert Image.open(tmp_path / "maps/19.predicted.jpg").width > 1024


def test_the_report_shows_them_without_torch(trained):
    outs = [trained(name).out for name in ("classify", "regress")]
    code = "import cropsweep, sys; [*map(cropsweep.report, sys.argv[1:])]; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *outs], check=True)
    for out, caption in zip(outs, ("Grad-CAM of its most confident", "Grad-CAM of its largest"), strict=True):
        assert caption in (out / "report.html").read_text(encoding="utf-8")
        assert (out / "figures/heatmaps.png").is_file()
