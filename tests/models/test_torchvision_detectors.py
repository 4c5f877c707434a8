import re

import pytest
import timm
import torch
from torchvision.models import detection
from torchvision.models.detection._utils import overwrite_eps
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import project_masks_on_boxes
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign, box_iou
from torchvision.transforms.functional import normalize

from cropsweep.errors import InputError
from cropsweep.job import Model
from cropsweep.models import registry
from cropsweep.models.freezing import train_mode
from cropsweep.models.torchvision_detectors.anchors import Anchors
from cropsweep.models.torchvision_detectors.mask_rcnn import mask_targets
from cropsweep.models.torchvision_detectors.pooling import PyramidPool

NAMES = ["ssd", "faster-rcnn", "mask-rcnn"]
STRIDES = (4, 8, 16, 32)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def use_weights(tmp_path, monkeypatch):
    """Stands a state dict in for any download."""

    def use(state):
        torch.save(dict(state), tmp_path / "weights.pth")
        monkeypatch.setattr(registry, "weights_file", lambda tag: tmp_path / "weights.pth")

    return use


def tiny(name, size=(64, 96), **options):
    options = {"backbone": "test_resnet", "pretrained": False, "channels": 16} | options
    return registry.build(Model(name=name, **options), 2, size, load_weights=True)


def random_boxes(count, height, width, smallest=2, largest=40):
    sides = smallest + torch.rand(count, 2) * (largest - smallest)
    corners = torch.rand(count, 2) * (torch.tensor([width, height]) - sides)
    return torch.cat([corners, corners + sides], 1)


def random_objects(count, height=64, width=96):
    boxes = random_boxes(count, height, width)
    return {"boxes": boxes, "labels": torch.randint(2, (count,)), "masks": torch.ones(count, 56, 56)}


def pyramid(size, strides=STRIDES, images=1, channels=1):
    return [torch.randn(images, channels, -(-size[0] // s), -(-size[1] // s)) for s in strides]


@pytest.mark.parametrize(("side", "samples"), [(7, 1), (7, 2), (14, 2)])
def test_pooling_gives_torchvisions_values_and_gradients(side, samples):
    size = (250, 380)
    levels = [level.requires_grad_() for level in pyramid(size, images=3, channels=5)]
    maps = dict(zip(map(str, STRIDES), levels, strict=True))
    odd = torch.tensor([[0, 0, 380, 250], [379.5, 249.5, 380, 250], [-30, -20, 20, 10], [360, 240, 420, 290]])
    boxes = [torch.cat([random_boxes(30, *size, 1, 240), odd]), torch.zeros(0, 4), random_boxes(9, *size)]
    ours = PyramidPool(STRIDES, side, samples, 112)(maps, boxes, [size] * 3)
    theirs = MultiScaleRoIAlign(list(maps), side, samples, canonical_scale=112)(maps, boxes, [size] * 3)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)
    upstream = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(pooled, levels, upstream) for pooled in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_mask_targets_agree_with_torchvisions_projection_of_whole_image_masks():
    boxes = random_boxes(12, 300, 400, 80, 200).round()
    rois = boxes + torch.randn(12, 4) * 10

    def lopsided(x, y):  # in fractions of the box
        return ((x > 0) & (y > 0) & (x < 1) & (y < 1) & (x + 2 * y**2 < 1.6)).float()

    cells = (torch.arange(56) + 0.5) / 56
    grids = lopsided(cells, cells[:, None]).expand(12, 56, 56)
    left, top, right, bottom = boxes.T[..., None, None]
    x, y = torch.arange(400) + 0.5, torch.arange(300)[:, None] + 0.5
    whole = lopsided((x - left) / (right - left), (y - top) / (bottom - top))
    # torchvision takes a pixel's value to lie at its corner.
    theirs = project_masks_on_boxes(whole, rois - 0.5, torch.arange(12), 28)
    ours = mask_targets(grids, boxes, rois)
    assert (ours - theirs).abs().mean() < 0.02  # torchvision blurs the edge over a whole cell
    assert ((ours >= 0.5) == (theirs >= 0.5)).float().mean() > 0.99


def test_unfitted_anchors_are_torchvisions():
    size, strides = (128, 192), (*STRIDES, 64)
    images, maps = ImageList(torch.zeros(1, 3, *size), [size]), pyramid(size, strides)
    theirs = AnchorGenerator(((32,), (64,), (128,), (256,), (512,)), (0.5, 1.0, 2.0))
    assert torch.equal(Anchors(strides, sizes=[8])(images, maps)[0], theirs(images, maps)[0])


def test_fitted_anchors_cover_small_thin_boxes_and_leave_no_gaps():
    size = (100, 150)
    images, maps = ImageList(torch.zeros(1, 3, *size), [size]), pyramid(size)
    boxes = random_boxes(200, *size, 5, 12)
    boxes[:, 3] = boxes[:, 1] + 3 * (boxes[:, 2] - boxes[:, 0])
    anchors = Anchors(STRIDES, sizes=[8])

    def overlap(boxes):
        return box_iou(boxes, anchors(images, maps)[0]).amax(1)

    before = overlap(boxes).mean()
    anchors.fit([boxes, torch.zeros(0, 4)])
    assert before < 0.3 and overlap(boxes).mean() > 0.55
    specks = random_boxes(500, *size, 0.5, 1)
    anchors.fit([specks])
    assert overlap(specks).min() > 0


@pytest.mark.parametrize("name", NAMES)
def test_fitted_anchors_are_saved_and_fitting_again_changes_nothing(name):
    model, boxes = tiny(name), [random_boxes(30, 64, 96)]

    def shapes():
        return next(value.clone() for key, value in model.state_dict().items() if key.endswith(".shapes"))

    usual = shapes()
    model.fit_boxes(boxes)
    fitted = shapes()
    model.fit_boxes(boxes)
    assert not torch.equal(usual, fitted) and torch.equal(fitted, shapes())
    model.fit_boxes([torch.zeros(0, 4)])
    torch.testing.assert_close(shapes(), usual)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("counts", [(0, 0), (150, 0)])
def test_empty_and_crowded_batches_train_under_autocast(name, counts):
    model = tiny(name, (50, 90))
    with torch.autocast("cpu", torch.bfloat16):
        losses = model(torch.randn(2, 3, 50, 90), [random_objects(count, 50, 90) for count in counts])
    sum(losses.values()).backward()
    gradients = torch.cat([p.grad.flatten() for p in model.backbone.parameters()])
    assert losses["class"] > 0 and gradients.isfinite().all() and gradients.any()


@pytest.mark.parametrize("name", NAMES)
def test_autocast_does_not_round_the_boxes(name):
    model = tiny(name, (32, 1024)).eval()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        lefts = model(torch.randn(1, 3, 32, 1024))[0]["boxes"][:, 0]
    far = lefts[lefts > 256]
    assert len(far) and (far != far.bfloat16()).float().mean() > 0.9


def test_an_image_without_finds_has_no_masks():
    model = tiny("mask-rcnn").eval()
    with torch.no_grad():
        model.roi_heads.box_predictor.cls_score.bias[0] = 100
        assert model(torch.randn(1, 3, 64, 96))[0]["masks"].shape == (0, 28, 28)


@pytest.mark.parametrize("backbone", ["resnet101", "mobilenetv1", "mobilenetv2", "mobilenetv3", "convnext"])
def test_the_papers_backbones_take_a_step(backbone):
    model = tiny("mask-rcnn", backbone=backbone, rois=16, mask_rois=4)
    losses = model(torch.randn(2, 3, 64, 96), [random_objects(3), random_objects(0)])
    assert all(loss.isfinite() and loss > 0 and loss.requires_grad for loss in losses.values())


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "test_convnext"])
@pytest.mark.parametrize("stride", [0, 4, 8])
def test_a_pretrained_backbone_is_frozen_exactly_up_to_the_stride(use_weights, backbone, stride):
    use_weights(timm.create_model(backbone).state_dict())
    model = tiny("mask-rcnn", backbone=backbone, pretrained=True, frozen_stride=stride)
    frozen = {p for p in model.parameters() if not p.requires_grad}
    model.requires_grad_(True)
    if stride:
        model.backbone(torch.randn(2, 3, 64, 96))[STRIDES.index(stride)].sum().backward()
    assert frozen == {p for p in model.parameters() if p.grad is not None}
    assert all(p.requires_grad for p in tiny("mask-rcnn", backbone=backbone).parameters())


@pytest.mark.parametrize("name", ["faster-rcnn", "mask-rcnn"])
def test_coco_weights_give_torchvisions_features_proposals_and_heads(use_weights, name):
    make = {"faster-rcnn": detection.fasterrcnn_resnet50_fpn, "mask-rcnn": detection.maskrcnn_resnet50_fpn}
    stock = make[name](weights_backbone=None, rpn_post_nms_top_n_test=10).eval()
    # As in the checkpoint: frozen norms without an epsilon, and variances small enough for that to matter.
    for path, norm in list(stock.named_modules()):
        if isinstance(norm, torch.nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(norm.num_features)
            frozen.running_var.uniform_(1e-5, 1e-4)
            frozen.weight.copy_(frozen.running_var.sqrt() * 0.7)
            frozen.bias.normal_(std=0.1)
            stock.set_submodule(path, frozen)
    overwrite_eps(stock, 0.0)
    use_weights({_as_published(key): value for key, value in stock.state_dict().items()})
    model = registry.build(Model(name=name, coco=True, proposals=10), 2, (64, 128), load_weights=True)
    train_mode(model)
    assert not any(m.training for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d))

    images, seen = torch.randn(1, 3, 64, 128), {}
    for path in ("fpn", "rpn", "roi_heads.box_head"):
        model.get_submodule(path).register_forward_hook(lambda _, __, out, p=path: seen.update({p: out}))
    with torch.no_grad():
        model.eval()(images)
        maps, sizes = stock.backbone(images), [(64, 128)]
        proposals = stock.rpn(ImageList(images, sizes), maps)[0]
        heads = stock.roi_heads
        pairs = [
            (list(seen["fpn"].values()), list(maps.values())),
            (seen["rpn"][0], proposals),
            (seen["roi_heads.box_head"], heads.box_head(heads.box_roi_pool(maps, proposals, sizes))),
        ]
        if name == "mask-rcnn":
            ours, theirs = (
                h.mask_predictor.conv5_mask(h.mask_head(h.mask_roi_pool(m, proposals, sizes)))
                for h, m in ((model.roi_heads, seen["fpn"]), (heads, maps))
            )
            pairs.append((ours, theirs))
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=1e-3)


def _as_published(key):
    """The published files predate torchvision's present names for these layers."""
    key = re.sub(r"(_blocks\.\d)\.0\.", r"\1.", key).replace("rpn.head.conv.0.0", "rpn.head.conv")
    return re.sub(r"mask_head\.(\d)\.0", lambda match: f"mask_head.mask_fcn{int(match[1]) + 1}", key)


def test_ssds_coco_weights_give_torchvisions_offsets_and_anchors(use_weights):
    stock = detection.ssd300_vgg16(weights_backbone=None).eval()
    use_weights(stock.state_dict())
    model = registry.build(Model(name="ssd", coco=True), 2, (150, 200), load_weights=True).eval()
    pixels, sizes = torch.rand(1, 3, 150, 200), [(150, 200)]
    with torch.no_grad():
        maps, anchors = model._maps_and_anchors(ImageList(normalize(pixels, *IMAGENET), sizes))
        images, _ = stock.transform(list(pixels))
        theirs = list(stock.backbone(images.tensors).values())
        offsets = model.head.regression_head(maps), stock.head.regression_head(theirs)
    torch.testing.assert_close(*offsets, atol=1e-2, rtol=1e-3)
    scale = torch.tensor([200, 150] * 2) / 300
    torch.testing.assert_close(anchors[0], stock.anchor_generator(images, theirs)[0] * scale)


def test_stock_changes_the_defaults_and_given_options_win():
    options = registry.options(Model(name="mask-rcnn", stock=True, rois=64))
    assert (options["channels"], options["mask_layers"], options["rois"]) == (256, 4, 64)
    coco = registry.options(Model(name="mask-rcnn", coco=True))
    assert registry.options(Model(name="mask-rcnn", **coco)) == coco and coco["backbone"] == "resnet50"


@pytest.mark.parametrize("option", [{"backbone": "resnet101"}, {"channels": 64}, {"stock": False}])
def test_options_that_the_coco_weights_do_not_fit_are_refused(option):
    with pytest.raises(InputError, match=f"COCO weights need model.{next(iter(option))}="):
        registry.describe(Model(name="mask-rcnn", coco=True, **option))


def test_ssd_finds_every_object_of_a_crowded_image(monkeypatch):
    """The head is stood in for by one that answers just as it is taught to."""
    size = (400, 600)
    model, images = tiny("ssd", size).eval(), torch.zeros(1, 3, *size)
    corners = 5 + 40 * torch.cartesian_prod(torch.arange(15.0), torch.arange(10.0))
    boxes = torch.cat([corners, corners + 30], 1)
    model.fit_boxes([boxes])
    with torch.no_grad():
        (anchors,) = model._maps_and_anchors(ImageList(images, [size]))[1]
        matched = model.proposal_matcher(box_iou(boxes, anchors))
        logits = torch.tensor([0.0, -20, -20]).repeat(len(anchors), 1)
        logits[matched >= 0, 1] = torch.linspace(4, 0, len(boxes))[matched[matched >= 0]]
        offsets = model.box_coder.encode_single(boxes[matched.clamp(min=0)], anchors)
        answer = {"cls_logits": logits[None], "bbox_regression": offsets[None]}
        monkeypatch.setattr(model.head, "forward", lambda maps: answer)
        (found,) = model(images)
    assert len(found["boxes"]) == len(boxes)
    torch.testing.assert_close(found["boxes"], boxes, atol=0.01, rtol=0)
