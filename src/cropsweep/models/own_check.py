"""Trying a user's model on made-up input, so that a broken contract is explained before training."""

from typing import Any

import torch
from torch import Tensor, nn

from cropsweep.errors import InputError
from cropsweep.job import Model
from cropsweep.models import own
from cropsweep.models.placement import placed


def check_own(model: Model, kind: str, num_classes: int, image_size: tuple[int, int], staged: bool) -> None:
    """`staged` is whether some stage freezes part of the backbone."""
    with torch.random.fork_rng(devices=[]):
        # With its weights, so that a failed download shows now, and on this machine.
        network = own.build(model, num_classes, image_size, load_weights=True)
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise InputError(f"{model.name} has no parameters to train. Keep its layers as attributes.")
        if staged and not isinstance(getattr(network, "backbone", None), nn.Module):
            raise InputError(
                f"train.stages freezes a backbone, and {model.name} has none. Keep the layers that may be "
                "frozen in an attribute called backbone."
            )
        images = torch.randn(2, 3, *image_size).contiguous(memory_format=torch.channels_last)
        with own.explained(model, f"cannot take a batch of shape {tuple(images.shape)}"):
            placed(network, torch.device("cpu"))
            check = _check_classifier if kind == "classifier" else _check_finder
            fault = check(network, images, num_classes, kind == "segmenter")
    if fault:
        raise InputError(f"{model.name} {fault}")


def _check_classifier(network: nn.Module, images: Tensor, num_classes: int, _: bool) -> str | None:
    for training in (True, False):
        outputs = network.train(training)(images)
        if not isinstance(outputs, Tensor) or outputs.shape != (2, num_classes):
            return (
                f"gives {_described(outputs)} for 2 images in {'training' if training else 'evaluation'} "
                f"mode. It must give one tensor of shape (2, {num_classes}): num_classes outputs per image."
            )
        if training and outputs.requires_grad:
            outputs.sum().backward()
    if num_classes > 1 and (outputs >= 0).all() and torch.allclose(outputs.sum(1), torch.ones(2), atol=1e-4):
        return "gives probabilities, on which cross-entropy learns badly. Remove its final softmax."
    return None


def _check_finder(network: nn.Module, images: Tensor, num_classes: int, with_masks: bool) -> str | None:
    height, width = images.shape[2:]
    one = {
        "boxes": torch.tensor([[0.2, 0.2, 0.7, 0.7]]) * torch.tensor([width, height] * 2),
        "labels": torch.tensor([0]),
    }
    one |= {"masks": torch.ones(1, 56, 56)} if with_masks else {}
    objects = [one, {name: values[:0] for name, values in one.items()}]
    if fit_boxes := getattr(network, "fit_boxes", None):
        fit_boxes([found["boxes"] for found in objects])
    losses = network.train()(images, objects)
    if not (
        isinstance(losses, dict) and losses and all(getattr(v, "shape", None) == () for v in losses.values())
    ):
        return f"gives {_described(losses)} for model(images, objects). It must give a dict of scalar losses."
    if not all(loss.isfinite() for loss in losses.values()):
        return "gives a loss that is not finite when one image has an object and the other has none."
    with torch.no_grad():
        found = network.eval()(images)
    trailing = {"boxes": 1, "labels": 0, "scores": 0} | ({"masks": 2} if with_masks else {})

    def fits(one: Any) -> bool:
        return isinstance(one, dict) and (
            all(isinstance(one.get(name), Tensor) and one[name].ndim == 1 + n for name, n in trailing.items())
            and {len(one[name]) for name in trailing} == {len(one["boxes"])}
            and one["boxes"].shape[1] == 4
        )

    if not (isinstance(found, list) and len(found) == 2 and all(map(fits, found))):
        masks = ", masks (n, side, side)" * with_masks
        return (
            f"gives {_described(found)} for 2 images in evaluation mode. It must give a list with a dict per "
            f"image: boxes (n, 4), labels (n,), scores (n,){masks}."
        )
    for one in found:
        labels, scores = one["labels"], one["scores"]
        if labels.is_floating_point() or ((labels < 0) | (labels >= num_classes)).any():
            return (
                f"gives labels other than integers from 0 to {num_classes - 1}. There is no background class."
            )
        if ((scores < 0) | (scores > 1)).any():
            return "gives scores outside 0 to 1."
        if with_masks and ((sides := one["masks"].shape[1:]) == (height, width) or sides[0] != sides[1]):
            return "gives masks of the whole image. Each must be a square grid over its own box."
    return None


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_described(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list | tuple) and value:
        return f"a {type(value).__name__} of {len(value)}, starting with {_described(value[0])}"
    return type(value).__name__
