"""The loop alone, on pixels in memory. Those marked gpu need neither Ray nor downloaded weights."""

import math
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from cropsweep.job import Job, Model, Train
from cropsweep.models import registry
from cropsweep.models.classifier import Classifier
from cropsweep.models.placement import placed
from cropsweep.models.registry import ModelFacts
from cropsweep.models.table import TABLE
from cropsweep.models.tensors import snapshot
from cropsweep.records import Preprocessing, TrialSettings
from cropsweep.storage import Location
from cropsweep.studies.defaults import resolve_train
from cropsweep.tasks.classify import Classify
from cropsweep.tasks.task import Examples
from cropsweep.training import cuda_graphs, steps
from cropsweep.training.checkpoints import Checkpoint, Checkpoints
from cropsweep.training.device import Hardware
from cropsweep.training.loop import Diverged, Loop
from cropsweep.training.optimizers import make_optimizer

needs_cuda = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
TWO_STAGES = [{"epochs": 3, "unfreeze": 0}, {"epochs": 2, "lr": 0.002}]


class Pixels:
    def __init__(self, labels):
        noise = np.random.default_rng(0).integers(0, 120, (len(labels), 16, 16, 3))
        self.images = (noise + 120 * np.eye(3)[labels][:, None, None]).astype(np.uint8)

    def pixels(self, row):
        return self.images[row]


class Killed(BaseException):
    pass


class Watch:
    def __init__(self, kill_during=None):
        self.kill_during, self.weights = kill_during, []

    def on_start(self, history):
        self.resumed_after = len(history)
        return True

    def on_step(self, epochs_done):
        if self.kill_during and epochs_done > self.kill_during - 0.5:
            raise Killed

    def on_epoch(self, history):
        self.weights.append(snapshot(self.model.state_dict()))
        return True


def make_loop(
    seed=0, count=40, device="cpu", labels=None, kill_during=None, fast_gpu=False, size=16, **train
):
    labels = np.arange(count + 12) % 3 if labels is None else labels
    train = {"batch_size": 8, "lr": 0.02, "precision": "fp32"} | train
    train = resolve_train(
        Job(data={"source": "."}, train=train), ModelFacts(False, None), (size, size), 4, count
    )
    preprocessing = Preprocessing(image_size=(size, size), mean=(0.5,) * 3, std=(0.25,) * 3)
    settings = TrialSettings.model_construct(
        classes=list("abc"), ordered=False, train=train, model=Model(), preprocessing=preprocessing, seed=seed
    )
    torch.manual_seed(seed)
    backbone = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    model = Classifier(backbone, nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3)))
    device, rows, watch = torch.device(device), np.arange(len(labels)), Watch(kill_during)
    watch.model = model.to(device, memory_format=torch.channels_last)
    hardware = Hardware.choose(device, train.precision, fast_gpu)
    room = hardware.room_for_data()
    task = Classify(Examples(settings, Pixels(labels), labels, None, rows[:count], device, room))
    return Loop(model, task, rows[count:], train, seed, hardware, watch)


@pytest.fixture
def new_file(tmp_path):
    names = iter(range(100))
    return lambda: Location.of(tmp_path / f"{next(names)}.safetensors")


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "fp32"),
        ("cpu", "bf16"),
        *(pytest.param("cuda", p, marks=needs_cuda) for p in ("auto", "fp32", "bf16", "fp16")),
    ],
)
@pytest.mark.parametrize("schedule", [{"epochs": 5}, {"stages": TWO_STAGES}, {"epochs": 5, "quick": True}])
def test_it_learns_across_a_resume(device, precision, schedule, new_file):
    file, options = new_file(), {"augment": {"noise": 0.05, "mask": 0.2, "saturation": 0.1}, **schedule}
    with pytest.raises(Killed):
        make_loop(device=device, precision=precision, kill_during=2, **options).fit(file)
    assert make_loop(device=device, precision=precision, **options).fit(file).best.val["accuracy"] == 1


@pytest.mark.parametrize("train", [{}, {"precision": "bf16"}, {"stages": TWO_STAGES[:1]}])
def test_validation_outputs_are_those_of_the_kept_weights_in_full_precision(train, new_file):
    loop = make_loop(labels=np.random.default_rng(0).integers(3, size=52), **train)
    loop.fit(new_file())
    np.testing.assert_array_equal(loop.take_val_outputs(), loop.predict(loop.val_rows))


@pytest.mark.parametrize("kill_during", [3, 4])
@pytest.mark.parametrize(
    "train",
    [{"epochs": 4}, {"epochs": 4, "optimizer": "sgd"}, {"epochs": 4, "quick": True}, {"stages": TWO_STAGES}],
)
def test_a_killed_and_resumed_trial_has_the_same_weights(train, kill_during, new_file):
    straight, file = make_loop(**train), new_file()
    expected = straight.fit(new_file())
    with pytest.raises(Killed):
        make_loop(kill_during=kill_during, **train).fit(file)
    resumed = make_loop(**train)
    outcome = resumed.fit(file)

    assert resumed.observer.resumed_after == kill_during - 1
    assert same(straight.observer.weights[-1], resumed.observer.weights[-1])
    assert same(straight.model.state_dict(), resumed.model.state_dict())
    assert [e.train_loss for e in outcome.history] == [e.train_loss for e in expected.history]


def test_a_seed_decides_the_result(new_file):
    first, again, other = (make_loop(seed=seed, epochs=2) for seed in (0, 0, 1))
    other.model.load_state_dict(first.model.state_dict())
    for loop in (first, again, other):
        loop.fit(new_file())
    assert same(first.model.state_dict(), again.model.state_dict())
    assert not same(first.model.state_dict(), other.model.state_dict())


def scripted(loop, scores):
    scores = iter(scores)
    loop.task.score = lambda outputs, rows: (1.0, {"macro_f1": next(scores)})
    return loop


@pytest.mark.parametrize("train", [{"epochs": 3}, {"stages": [{"epochs": 2, "unfreeze": 0}, {"epochs": 1}]}])
def test_the_best_epoch_is_kept_and_nan_never_wins(train, new_file):
    loop = scripted(make_loop(**train), [math.nan, 0.9, 0.6])
    assert loop.fit(new_file()).best.epoch == 2
    assert same(loop.model.state_dict(), loop.observer.weights[1])
    assert not same(loop.model.state_dict(), loop.observer.weights[2])


def test_a_diverged_trial_fails(new_file):
    with pytest.raises(Diverged, match=r"train\.lr"):
        make_loop(optimizer="sgd", lr=1e30, epochs=3).fit(new_file())
    with pytest.raises(Diverged):
        scripted(make_loop(epochs=2), [math.nan] * 2).fit(new_file())


def test_patience_ends_a_stage_and_the_next_still_runs(new_file):
    loop = scripted(make_loop(stages=[{"epochs": 9}, {"epochs": 1}], patience=2), [0.5, 0.8, 0.7, 0.8, 0.1])
    assert [epoch.stage for epoch in loop.fit(new_file()).history] == [1, 1, 1, 1, 2]


def test_seventeen_images_train_in_batches_of_sixteen_with_pooled_batch_norm(new_file):
    assert math.isfinite(make_loop(count=17, batch_size=16).fit(new_file()).best.train_loss)


def test_the_optimiser_has_the_settings_given(new_file, monkeypatch):
    made = []
    monkeypatch.setattr(
        steps, "make_optimizer", lambda *given: made.append(make_optimizer(*given)) or made[-1]
    )
    make_loop(optimizer="sgd", lr=0.0123, momentum=0.5, weight_decay=0.02, schedule="constant").fit(
        new_file()
    )
    group = made[0].param_groups[0]
    assert isinstance(made[0], torch.optim.SGD)
    assert (group["lr"], group["momentum"], group["weight_decay"], group["fused"]) == (
        0.0123,
        0.5,
        0.02,
        True,
    )


def test_balanced_weights_are_scikit_learns():
    from sklearn.utils.class_weight import compute_sample_weight

    labels = np.array([0] * 30 + [1] * 7 + [2] * 3 + [2] * 12)
    loop = make_loop(labels=labels, class_weights="balanced")
    (batch,) = loop.task.batches.plain([np.arange(40)])
    each = nn.functional.cross_entropy(
        loop.model.eval()(batch.inputs), torch.tensor(labels[:40]), reduction="none"
    )
    expected = np.mean(each.detach().numpy() * compute_sample_weight("balanced", labels[:40]))
    assert loop.task.losses(loop.model, batch)["cross_entropy"].item() == pytest.approx(expected, rel=1e-5)


def test_a_frozen_backbone_runs_once_per_view_and_stays_as_it_was(new_file):
    loop, seen = make_loop(stages=[{"epochs": 12, "unfreeze": 0}], views=3), []
    before = snapshot(loop.model.backbone.state_dict())
    loop.model.backbone.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    loop.fit(new_file())
    assert sum(seen) == 3 * 40 + 12
    assert same(before, loop.model.backbone.state_dict())


def test_cached_features_train_the_head_as_recomputed_ones_do(new_file):
    cached, recomputed = (
        make_loop(stages=[{"epochs": 3, "unfreeze": 0}], optimizer="sgd", views=views) for views in (3, 0)
    )
    cached.fit(new_file())
    recomputed.fit(new_file())
    torch.testing.assert_close(
        cached.observer.weights[-1], recomputed.observer.weights[-1], atol=1e-4, rtol=1e-3
    )


def test_quick_fine_tuning_changes_only_the_later_layers():
    model = registry.build(Model(name="resnet18", pretrained=False), 3, (16, 16), False)
    loop, before = replace(make_loop(epochs=1, quick=True), model=model), snapshot(model.state_dict())
    tools = loop._start_stage(1, loop.train.stages[0], Checkpoint())
    loop._train(tools, 1, 0)
    changed = {name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])}
    # timm starts each block's last norm at zero, so only the shortcuts carry a gradient.
    shortcuts = {f"backbone.layer{number}.0.downsample.0.weight" for number in (2, 3, 4)}
    assert shortcuts < changed
    assert not [name for name in changed if re.search(r"backbone\.(conv1|bn1|layer1)", name)]


@pytest.fixture
def pretended_gpu(monkeypatch):
    """`fast_gpu` on the CPU. A replay repeats the very call that was recorded. Lists the batch sizes."""
    replayed = []

    def record(graphs, work, inputs):
        def replay():
            replayed.append(len(inputs[0]))
            output.set_(work(*inputs))

        output = torch.zeros(())
        return cuda_graphs._Recording(SimpleNamespace(replay=replay), inputs, output)

    monkeypatch.setattr(Hardware, "choose", Hardware)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 30, 1 << 30))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(cuda_graphs, "_recording_stream", lambda _: None)
    monkeypatch.setattr(cuda_graphs.Graphs, "_launch", lambda graphs, work, inputs: work(*inputs))
    monkeypatch.setattr(cuda_graphs.Graphs, "_record", record)
    return replayed


def test_fast_gpu_without_its_graphs_gives_exactly_the_same_weights(pretended_gpu, new_file, monkeypatch):
    monkeypatch.setattr("cropsweep.training.loop.ReplayedSteps", steps.Steps)
    usual, file = make_loop(count=45), new_file()
    usual.fit(new_file())
    for _ in range(2):  # the second resumes from the first epoch's checkpoint
        fast = make_loop(count=45, fast_gpu=True)
        fast.fit(file)
        assert same(usual.model.state_dict(), fast.model.state_dict())


@pytest.mark.parametrize("train", [{"optimizer": "sgd"}, {"optimizer": "adam", "quick": True, "lr": 1e-4}])
def test_fast_gpu_gives_the_same_weights_with_less_work(train, pretended_gpu, new_file, monkeypatch):
    usual, fast, resumed = (make_loop(count=45, fast_gpu=fast, **train) for fast in (False, True, True))
    expected, file = usual.fit(new_file()).history, new_file()
    read, pixels = [], Pixels.pixels
    monkeypatch.setattr(Pixels, "pixels", lambda self, row: read.append(row) or pixels(self, row))
    history = fast.fit(file).history

    assert [epoch.val_loss for epoch in history] == pytest.approx([e.val_loss for e in expected], abs=1e-3)
    assert sorted(read) == list(range(45 + 12))
    assert pretended_gpu == [8] * 4 + [8, 8, 8, 8, 8, 5, 8, 4] * 3  # no shape is replayed at first sight
    assert len(Checkpoints(file).latest(print).history) == 1
    resumed.fit(file)
    assert same(fast.model.state_dict(), resumed.model.state_dict())
    # The rate has single precision on the device.
    torch.testing.assert_close(usual.model.state_dict(), fast.model.state_dict(), atol=1e-3, rtol=0)


@pytest.fixture
def replays(monkeypatch):
    """The CUDA graphs that were replayed, with cuDNN's kernels chosen alike in every run."""
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(id(graph)) or replay(graph))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return seen


@pytest.mark.parametrize("precision", [pytest.param(p, marks=needs_cuda) for p in ("fp32", "bf16", "fp16")])
@pytest.mark.parametrize("train", [{}, {"optimizer": "sgd"}, {"quick": True}, {"stages": TWO_STAGES}])
def test_cuda_graphs_train_and_resume_as_launched_kernels_do(precision, train, replays, new_file):
    options, file = {"device": "cuda", "count": 45, "precision": precision, **train}, new_file()
    launched = make_loop(**options).fit(new_file()).history
    assert not replays
    replayed = make_loop(fast_gpu=True, **options).fit(file).history
    # An epoch has six steps and two validation batches, of four shapes in all. Each stage meets them anew.
    assert len(replays) == 8 * len(launched) - 4 * launched[-1].stage
    resumed = make_loop(fast_gpu=True, **options).fit(file).history  # from the first epoch's checkpoint
    for history in (replayed, resumed):
        for name in ("lr", "train_loss", "val_loss"):
            expected = [getattr(epoch, name) for epoch in launched]
            assert [getattr(epoch, name) for epoch in history] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
def test_cuda_graphs_need_little_more_memory_and_give_it_back(device, new_file):
    def megabytes(fast_gpu):
        loop = make_loop(device=device, count=300, batch_size=64, size=224, epochs=3, fast_gpu=fast_gpu)
        model = registry.build(Model(name="resnet50", pretrained=False), 3, (224, 224), False)
        torch.backends.cudnn.benchmark = False  # its trials take what memory there is
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        replace(loop, model=placed(model, loop.hardware.device)).fit(new_file())
        return torch.cuda.max_memory_reserved() / 1e6

    launched, replayed = megabytes(False), megabytes(True)
    torch.cuda.empty_cache()
    assert replayed < 1.4 * launched
    assert torch.cuda.memory_reserved() / 1e6 < 0.2 * launched


CLASSIFIERS = [name for name, entry in TABLE.items() if entry.kind == "classifier"]


@pytest.mark.parametrize("fast_gpu", [pytest.param(fast, marks=needs_cuda) for fast in (False, True)])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_classifier_trains_on_cuda(name, fast_gpu, new_file):
    loop = make_loop(device="cuda", size=224, precision="auto", epochs=2, lr=1e-5, fast_gpu=fast_gpu)
    model = placed(
        registry.build(Model(name=name, pretrained=False), 3, (224, 224), False), loop.hardware.device
    )
    assert math.isfinite(replace(loop, model=model).fit(new_file()).best.val_loss)


@pytest.mark.parametrize("fast_gpu", [pytest.param(fast, marks=needs_cuda) for fast in (False, True)])
def test_a_step_never_waits_for_the_device(fast_gpu, new_file):
    loop = make_loop(device="cuda", precision="auto", epochs=1, fast_gpu=fast_gpu)
    # From the end of the first step to the end of the last.
    loop.observer.on_step = lambda done: torch.cuda.set_sync_debug_mode("error" if done < 1 else "default")
    try:
        assert loop.fit(new_file()).best.epoch == 1
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_sgd_survives_a_first_step_that_the_scaler_skips():
    layer, scaler = nn.Linear(2, 1), torch.amp.GradScaler("cpu")
    optimizer = make_optimizer(layer, Train(optimizer="sgd", weight_decay=0), lr=0.1)
    before = layer.weight.detach().clone()
    for factor in (math.inf, 1):
        optimizer.zero_grad()
        scaler.scale(layer.weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.testing.assert_close(layer.weight.detach(), before - 0.1)
