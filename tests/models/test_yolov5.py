import pytest
import torch
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, complete_box_iou_loss

from cropsweep.errors import InputError
from cropsweep.job import Model
from cropsweep.models import registry
from cropsweep.models.yolov5.anchors import default_anchors, fit_anchors
from cropsweep.models.yolov5.blocks import Pointwise
from cropsweep.models.yolov5.boxes import Level, assign, complete_iou, decode, slot_table
from cropsweep.models.yolov5.head import AnchorHead, suppress

HEIGHT, WIDTH, STRIDES = 96, 160, (8, 16, 32)
LEVELS = [Level(HEIGHT // stride, WIDTH // stride, stride) for stride in STRIDES]


def random_boxes(count):
    centres = torch.rand(count, 2) * torch.tensor([WIDTH, HEIGHT])
    return box_convert(torch.cat([centres, 10 + 100 * torch.rand(count, 2)], 1), "cxcywh", "xyxy")


def objects(boxes=(), labels=()):
    return {"boxes": torch.tensor(boxes).float().view(-1, 4), "labels": torch.tensor(labels).long()}


def random_maps(images, channels=4):
    return [torch.randn(images, channels, level.rows, level.columns) for level in LEVELS]


@pytest.mark.parametrize(("name", "published"), [("yolov5n", 1.9e6), ("yolov5s", 7.2e6)])
def test_parameters_are_as_published(name, published):
    with torch.device("meta"):
        model = registry.build(Model(name=name), 80, (640, 640), load_weights=False)
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(published, rel=0.02)


@pytest.mark.parametrize("size", [(100, 96), (96, 80), (32, 32)])
def test_sizes_that_cannot_work_are_refused(size):
    with pytest.raises(InputError, match="multiples of 32"):
        registry.check_input(Model(name="yolov5n"), size)


def test_pointwise_equals_a_convolution_over_the_enlarged_concatenation():
    block = Pointwise(2 + 3 + 4, 5)
    coarse, first, second = torch.randn(2, 2, 3, 4), torch.randn(2, 3, 6, 8), torch.randn(2, 4, 6, 8)
    joined = torch.cat([functional.interpolate(coarse, scale_factor=2), first, second], 1)
    expected = functional.silu(block.norm(block.convolution(joined)))
    torch.testing.assert_close(block(first, second, coarse=coarse), expected)


def test_complete_iou_and_its_gradient_agree_with_torchvision():
    boxes, others = random_boxes(200).requires_grad_(), random_boxes(200)
    ours, reference = 1 - complete_iou(boxes, others), complete_box_iou_loss(boxes, others)
    torch.testing.assert_close(ours, reference)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), boxes) for loss in (ours, reference)))


def test_every_assigned_slot_can_decode_to_its_box():
    boxes, anchors = random_boxes(200), default_anchors(STRIDES)
    slots, answering = assign(boxes, LEVELS, anchors)
    assert answering.any(1).all()
    assert all(len(set(own[mask].tolist())) == mask.sum() for own, mask in zip(slots, answering, strict=True))
    table, wanted = slot_table(LEVELS, anchors)[slots[answering]], boxes[answering.nonzero()[:, 0]]
    centres, sizes = box_convert(wanted, "xyxy", "cxcywh").chunk(2, 1)
    doubled = torch.cat([(centres - table[:, :2]) / table[:, 2:3] + 1, (sizes / table[:, 3:]).sqrt()], 1)
    torch.testing.assert_close(decode((doubled / 2).logit(), table), wanted, atol=1e-3, rtol=0)


def test_a_box_takes_its_cell_and_the_nearest_two_and_at_least_one_anchor():
    anchors = default_anchors(STRIDES)
    specks = torch.tensor([[17.0, 29, 19, 31], [0, 0, 2, 2]])
    slots, answering = assign(specks, LEVELS, anchors)
    inner, corner = slot_table(LEVELS, anchors)[slots]
    assert inner[answering[0]].tolist() == [[20, 28, 8, 32, 32], [12, 28, 8, 32, 32], [20, 36, 8, 32, 32]]
    assert corner[answering[1]].tolist() == [[4, 4, 8, 32, 32]]


def test_anchors_find_the_clusters_in_any_order_of_boxes():
    clusters = torch.tensor([[8.0, 8], [8, 30], [40, 8], [30, 30], [20, 100], [120, 20], [90, 90], [60, 300]])
    clusters = torch.cat([clusters, torch.tensor([[300.0, 300]])])
    sizes = clusters.repeat(500, 1) * (0.05 * torch.randn(4500, 2)).exp()
    anchors = fit_anchors(sizes, 3)
    assert torch.cdist(clusters.log(), anchors.flatten(0, 1).log()).amin(1).max() < 0.25
    assert (anchors.prod(2).flatten().diff() >= 0).all()
    torch.testing.assert_close(fit_anchors(sizes[torch.randperm(len(sizes))], 3), anchors, rtol=0.01, atol=0)


@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("levels", [1, 3, 4])
def test_identical_boxes_give_distinct_anchors_near_them(count, levels):
    size = torch.tensor([20.0, 30])
    anchors = fit_anchors(size.repeat(count, 1), levels).flatten(0, 1)
    assert len(anchors) == 3 * levels and torch.pdist(anchors).min() > 1
    assert (anchors / size).log().abs().max() < 0.5


def test_fitted_anchors_are_saved_and_no_boxes_leave_the_defaults():
    head, loaded = (AnchorHead([4] * 3, STRIDES, 2, (HEIGHT, WIDTH)) for _ in range(2))
    head.fit_boxes([torch.zeros(0, 4)])
    assert torch.equal(head.anchors, default_anchors(STRIDES))
    head.fit_boxes([random_boxes(20), torch.zeros(0, 4)])
    loaded.load_state_dict(head.state_dict())
    assert torch.equal(loaded.anchors, head.anchors)
    assert not torch.equal(loaded.anchors, default_anchors(STRIDES))


def test_the_head_learns_where_and_what_each_images_objects_are():
    head, maps = AnchorHead([64] * 3, STRIDES, 3, (HEIGHT, WIDTH)), random_maps(3, channels=64)
    truth = [
        objects([[100, 10, 150, 40], [5, 30, 35, 90]], [2, 0]),
        objects(),
        objects([60, 50, 80, 70], [1]),
    ]
    head.fit_boxes([one["boxes"] for one in truth])
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(80):
        sum(head.losses(maps, truth).values()).backward()
        optimizer.step()
        optimizer.zero_grad()
    for found, wanted in zip(suppress(*head.dense(maps, (HEIGHT, WIDTH))), truth, strict=True):
        sure = found["scores"] > 0.5
        matched = box_iou(found["boxes"][sure], wanted["boxes"]) > 0.7
        matched &= found["labels"][sure, None] == wanted["labels"]
        assert matched.any(0).all() and matched.any(1).all()


def test_losses_are_means_over_images_with_or_without_objects():
    head, maps = AnchorHead([4] * 3, STRIDES, 2, (HEIGHT, WIDTH)), random_maps(2)
    truth = [objects(), objects([[10, 10, 50, 60], [70, 20, 90, 50]], [1, 0])]
    empty, full = (head.losses([m[i : i + 1] for m in maps], truth[i : i + 1]) for i in range(2))
    assert empty["box"] == empty["class"] == 0 < empty["objectness"]
    torch.testing.assert_close(head.losses(maps, truth), {k: (empty[k] + full[k]) / 2 for k in full})


def test_suppression_drops_doubles_within_a_class_and_boxes_without_area():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [1, 0, 10, 10], [0, 0, 10, 10], [20, 0, 20, 9], [30, 0, 40, 9]]])
    scores = torch.tensor([[[0.6, 0.3], [0.7, 0], [0, 0.5], [0.9, 0], [1e-4, 0]]])
    (found,) = suppress(boxes, scores)
    assert found["boxes"].tolist() == [[1, 0, 10, 10], [0, 0, 10, 10]]
    assert found["labels"].tolist() == [0, 1]


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_half_precision_gives_the_same_losses_and_boxes(half):
    # These boxes' areas are past the largest fp16 number.
    head, maps = AnchorHead([4], [512], 2, (2048, 2048)), [torch.randn(1, 4, 4, 4)]
    truth = [objects([100, 200, 1900, 1700], [1])]
    expected = head.losses(maps, truth), head.dense(maps, (2048, 2048))
    with torch.autocast("cpu", half):
        given = head.losses(maps, truth), head.dense(maps, (2048, 2048))
    torch.testing.assert_close(given[0], expected[0], rtol=0.02, atol=0)
    torch.testing.assert_close(given[1][0], expected[1][0], rtol=0, atol=2)


@pytest.mark.parametrize("options", [{}, {"backbone": "mobilenetv3", "pretrained": False}])
def test_a_training_step_reads_no_value(options):
    # The meta device holds no values, so whatever would make the host wait for a GPU fails on it.
    with torch.device("meta"):
        model = registry.build(Model(name="yolov5n", **options), 2, (64, 96), load_weights=False)
        losses = model(torch.zeros(2, 3, 64, 96), [objects(), objects([10, 10, 50, 60], [1])])
    sum(losses.values()).backward()
    assert all(p.grad is not None for part in (model.neck, model.head) for p in part.parameters())
    assert next(model.backbone.parameters()).grad is not None


def test_the_doubles_of_clear_objects_do_not_crowd_out_fainter_ones():
    corners = 20 * torch.cartesian_prod(torch.arange(25.0), torch.arange(10.0))
    boxes = torch.cat([corners, corners + 10], 1).repeat_interleave(18, 0).expand(2, -1, -1)
    scores = torch.linspace(0.9, 0.3, boxes.shape[1])[:, None]
    crowded, doubtful = suppress(boxes, torch.stack([scores, scores / 10]))
    assert len(crowded["boxes"]) == len(corners) > len(doubtful["boxes"])
