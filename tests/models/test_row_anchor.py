import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy
from torch.nn import functional
from torchvision.ops import box_iou

from cropsweep.errors import InputError
from cropsweep.job import Model
from cropsweep.models import registry
from cropsweep.models.row_anchor import grid, losses, slots
from cropsweep.models.row_anchor.fusion import FeatureDistillation, NonLocal
from cropsweep.models.row_anchor.review import review
from cropsweep.models.row_anchor.row_head import RowHead
from cropsweep.models.row_anchor.slot_head import FIRST_LOGIT, RegressionHead

SIZE = (72, 104)  # neither square nor a multiple of the stride
ABLATIONS = [{}, {"fdn": False}, {"head": "anchors"}, {"head": "regression"}]


def small(**options):
    return Model(name="row-anchor", pretrained=False, backbone="test_resnet", channels=16, **options)


def network(**options):
    return registry.build(small(**options), 2, SIZE, load_weights=False)


def random_boxes(count, largest=1.0):
    sides = torch.rand(count, 2) * largest
    starts = torch.rand(count, 2) * (1 - sides)
    return torch.cat([starts, starts + sides], 1)


def objects(count):
    return {"boxes": random_boxes(count) * torch.tensor(SIZE[::-1] * 2), "labels": torch.arange(count) % 2}


@pytest.mark.parametrize(("rows", "cells"), [(64, 64), (18, 100), (7, 5), (2, 2)])
def test_encoding_and_decoding_loses_no_more_than_the_grid(rows, cells):
    borders = torch.tensor([[0.0, 0, 1, 1], [0, 0, 0.001, 0.001], [0.999, 0.999, 1, 1]])
    boxes = torch.cat([random_boxes(200), random_boxes(200, 1.5 / rows), borders])
    encoded = grid.encode(boxes, rows, cells)
    torch.testing.assert_close(encoded.sum(-1), torch.ones(len(boxes), rows, 2))
    error = (grid.decode((encoded + 1e-12).log()) - boxes).abs() - 1e-5
    crossed = ((boxes[:, 1:2] <= (lines := grid.middles(rows, "cpu"))) & (lines < boxes[:, 3:])).any(1)
    assert 0 < crossed.sum() < len(boxes)
    assert error[:, ::2].max() <= 0.5 / cells
    assert error[crossed, 1::2].max() <= 0.5 / rows
    assert error[:, 1::2].max() <= 1 / rows


def test_an_edge_is_the_expectation_over_cells_whatever_none_holds():
    row = torch.tensor([[0.3, 0.1, 0, 0, 0.6], [0, 0, 0.2, 0.2, 0.6]])
    assert grid.decode(row.log().expand(3, 2, 5)).tolist() == pytest.approx([0.1875, 0, 0.75, 1])


def test_the_losses_are_the_papers():
    student, teacher = torch.randn(2, 3, 4, 2, 6)
    own, taught = softmax(student.numpy(), -1), softmax(teacher.numpy(), -1)
    targets = grid.encode(random_boxes(3), 4, 5)
    binary = functional.binary_cross_entropy(student.softmax(-1), targets, reduction="none").sum(-1)
    torch.testing.assert_close(losses.cross_entropy(student, targets), binary)
    divergence = losses.knowledge_distillation(student, teacher)
    np.testing.assert_allclose(divergence, entropy(own, taught, base=2, axis=-1), atol=1e-5)
    np.testing.assert_allclose(losses.structure(student), abs(own[:, 1:] - own[:, :-1]).sum(-1), atol=1e-5)
    maps = [softmax(x.sum(1).numpy() / math.sqrt(4), (1, 2)) for x in (student, teacher)]
    distance = losses.attention_distillation([student] * 4, [teacher] * 4)
    assert distance.item() == pytest.approx(4 * ((maps[0] - maps[1]) ** 2).sum() / 3, rel=1e-4)


def test_only_the_student_learns_from_distillation():
    student, teacher = (torch.randn(2, 3, 4, 5, requires_grad=True) for _ in range(2))
    losses.knowledge_distillation(student, teacher).sum().backward()
    losses.attention_distillation([student], [teacher]).backward()
    assert student.grad.any() and teacher.grad is None


def test_a_confident_mistake_has_a_finite_gradient():
    logits = torch.tensor([200.0, 0, -200], requires_grad=True)
    losses.cross_entropy(logits, torch.tensor([0.0, 0, 1])).backward()
    assert logits.grad[0] > 0 > logits.grad[2] > -math.inf


def test_the_fdn_follows_its_equations():
    fdn = FeatureDistillation([4, 5, 6, 7], 8).eval()
    fdn.top_down[2].log_weights.data = torch.tensor([1.0, 3]).log()
    fdn.bottom_up[2].log_weights.data = torch.tensor([2.0, 3, 5]).log()
    inputs, outputs = fdn([torch.randn(1, 4 + i, 16 >> i, 24 >> i) for i in range(4)])
    deepest = functional.interpolate(fdn.top_down[3].convolve(inputs[3]), scale_factor=2, mode="bilinear")
    middle = fdn.top_down[2].convolve((inputs[2] + 3 * deepest) / 4)
    fused = (2 * inputs[2] + 3 * middle + 5 * functional.max_pool2d(outputs[1], 2)) / 10
    torch.testing.assert_close(outputs[2], fdn.bottom_up[2].convolve(fused))


def test_attention_follows_its_equation():
    block, features = NonLocal(16), torch.randn(1, 16, 2, 3)
    query, key, value = (part(features).reshape(2, 6) for part in (block.query, block.key, block.value))
    gathered = ((query.T @ key).softmax(1) @ value.T).T.reshape(1, 2, 2, 3)
    torch.testing.assert_close(block(features), block.output(gathered) + features)


def test_matching_is_optimal_and_serves_every_lesion_first():
    random = np.random.default_rng(0)
    for _ in range(20):
        points, middles = random.random((6, 2)), random.random((4, 2))
        boxes, costs = np.tile(middles, 2), ((points[:, None] - middles) ** 2).sum(2)
        least = min(costs[order, range(4)].sum() for order in itertools.permutations(range(6), 4))
        assert costs[slots.match(points, boxes, 4, 2)].sum() == pytest.approx(least)
        places, lesions = slots.match(points, boxes, 5, 2)
        assert len(set(places)) == 5 and set(lesions) == {0, 1, 2, 3}
        assert len(set(slots.match(points, boxes, 3, 2)[1])) == 3


def test_the_head_learns_classed_lesions_that_share_their_rows():
    head = RowHead(32, 2, {"slots": 12, "rows": 32, "cells": 32}, SIZE)
    maps, boxes = (
        [torch.randn(1, 32, 3, 4)],
        torch.tensor([[4.0, 20, 24, 44], [40, 24, 56, 40], [70, 8, 100, 60]]),
    )
    labels, optimizer = torch.tensor([0, 1, 0]), torch.optim.Adam(head.parameters(), 3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        parts = head.losses(maps, [{"boxes": boxes, "labels": labels}], SIZE, None)
        (parts["cross_entropy"] + parts["classes"]).backward()
        optimizer.step()
    (found,), (scores,) = head.dense(maps, SIZE)
    sure = scores.amax(1) > 0.5
    overlap, lesion = box_iou(found[sure], boxes).max(1)
    assert overlap.min() > 0.8 and set(lesion.tolist()) == {0, 1, 2}
    assert torch.equal(scores[sure].argmax(1), labels[lesion])


@pytest.mark.parametrize(
    ("options", "parts", "names"),
    [
        ({}, {"fdn", "attention", "student"}, {"cross_entropy", "classes", "structure", "sad", "skd"}),
        ({"fdn": False}, {"attention"}, {"cross_entropy", "classes", "structure"}),
        ({"head": "anchors"}, {"fdn", "attention", "student"}, {"box", "objectness", "class", "sad", "skd"}),
        ({"head": "regression"}, {"fdn", "student"}, {"box", "classes", "sad", "skd"}),
    ],
)
def test_each_ablation_changes_the_network_and_its_losses(options, parts, names):
    model = network(**options)
    found = model(torch.randn(2, 3, *SIZE), [objects(3), objects(0)])
    sum(found.values()).backward()
    assert found.keys() == names and all(loss > 0 for loss in found.values())
    assert {name.partition(".")[0] for name, _ in model.named_parameters()} == {"backbone", "head", *parts}
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("options", ABLATIONS)
def test_empty_and_overfull_batches_train_under_autocast(options):
    model, images = network(slots=5, **options), torch.randn(2, 3, *SIZE)
    for counts in ((0, 0), (40, 1)):
        with torch.autocast("cpu", torch.bfloat16):
            found = model(images, [objects(count) for count in counts])
        sum(found.values()).backward()
        assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in found.values())
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    with torch.autocast("cpu", torch.bfloat16):
        boxes, scores = model.eval().dense(images)
    assert boxes.dtype == scores.dtype == torch.float32


@pytest.mark.parametrize("count", [1, 7, 100])
def test_there_are_as_many_slots_as_asked_for(count):
    boxes, scores = network(slots=count).eval().dense(torch.randn(1, 3, *SIZE))
    assert boxes.shape == (1, count, 4) and scores.shape == (1, count, 2)
    assert (boxes >= 0).all() and (boxes <= torch.tensor(SIZE[::-1] * 2)).all()


@pytest.mark.parametrize("options", [{"channels": 20}, {"head": "boxes"}, {"rows": 1}, {"backbone": ""}])
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=f"model.{next(iter(options))} of row-anchor"):
        registry.describe(Model(name="row-anchor", **options))


def test_the_review_counts_what_the_grid_cannot_hold():
    crossed, between = [0.1, 0.24, 0.2, 0.26], [0.1, 0.16, 0.2, 0.24]
    boxes = [np.array([crossed] * 4 + [between]), np.zeros((0, 4)), np.array([between, between, crossed])]
    options = registry.options(small(slots=3, rows=10))
    surplus, missed = review(options, boxes)
    assert "leaves out 2 of 8 training boxes, in 1 image with up to 5." in surplus
    assert "10 rows of row-anchor miss 3 of 8 training boxes" in missed
    assert review(options | {"head": "regression"}, boxes) == [surplus]
    assert review(options | {"head": "anchors"}, boxes) == []
    assert review(options | {"slots": 5, "rows": 64}, boxes) == review(options, []) == []


def test_the_review_imports_no_torch():
    code = "import sys, cropsweep.models.row_anchor.review; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_lesion_gets_a_slot_before_the_doubles_of_clearer_ones_do():
    size = (9 * 32, 12 * 32)
    head = RegressionHead(1, 1, 12, size)
    head.linear.weight.data = torch.tensor([0.0, 0, 0, 0, 1]).view(5, 1, 1, 1)
    torch.nn.init.zeros_(head.linear.bias)
    around = torch.tensor([[0, 0.99, 0], [0.98, 1, 0], [0, 0.97, 0]])
    lesions = torch.linspace(8, 4, 12)
    _, scores = head.dense([torch.kron(lesions.view(3, 4), around)[None, None]], size)
    torch.testing.assert_close(scores.flatten(), (lesions + FIRST_LOGIT).sigmoid())
