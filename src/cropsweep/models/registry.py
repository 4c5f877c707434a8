"""From a job's `model` section to facts about the model, and to the model itself."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pydantic import ValidationError

from cropsweep.errors import InputError, suggest
from cropsweep.job import Model
from cropsweep.models import own
from cropsweep.models.architecture import Architecture, Kind, Request
from cropsweep.models.table import TABLE, TimmOptions
from cropsweep.models.weights import weights_file

if TYPE_CHECKING:
    from torch import nn

    from cropsweep.models.classifier import Classifier
    from cropsweep.records import TrialSettings

# These shape the network, so pretrained weights fit only their defaults.
_STRUCTURAL_OPTIONS = ("depth", "mlp_ratio")
_RESNET_RATE = 1e-3  # their entries name none


@dataclass(frozen=True)
class ModelFacts:
    pretrained: bool
    weights: str | None  # the tag of the weights that training starts from
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    fixed_size: tuple[int, int] | None = None  # the native input of a model that is built for one size
    train_defaults: dict[str, Any] = field(default_factory=dict)  # lr, and the architecture's own
    kind: Kind = "classifier"  # of a built-in model


def catalogue() -> list[Architecture]:
    """The models with a short name. Each has `name`, `description`, `options` and `weights`."""
    return list(TABLE.values())


def describe(model: Model) -> ModelFacts:
    """Check the model's name and options, and say what it expects. Nothing is built or downloaded."""
    if own.is_own(model.name):
        own.options(model)
        return ModelFacts(own.is_pretrained(model), None)
    architecture = _find(model.name)
    base = _backbone(architecture, model) or architecture
    weights = _weights(architecture, model)
    inputs: dict[str, Any] = {}
    if (base.source or "").startswith("timm/") and (config := _timm_config(base.network)):
        inputs = {"mean": tuple(config.mean), "std": tuple(config.std)}
        if config.fixed_input_size and base is architecture:
            inputs["fixed_size"] = tuple(config.input_size[1:])
    # A detector takes the lowest rate that its pretrained parts bear. Frozen batch norm bears least.
    delicate = any(map(_options(architecture, model).get, ("coco", "stock")))
    rates = [
        architecture.lr,
        *(
            [base.lr or (_RESNET_RATE if base is not architecture else None), 1e-4 if delicate else None]
            if weights
            else []
        ),
    ]
    defaults = architecture.train_defaults | ({"lr": min(filter(None, rates))} if any(rates) else {})
    return ModelFacts(weights is not None, weights, train_defaults=defaults, kind=architecture.kind, **inputs)


def options(model: Model) -> dict[str, Any]:
    """All of the model's options, with defaults filled in."""
    return own.options(model) if own.is_own(model.name) else _options(_find(model.name), model)


def resolved(model: Model) -> Model:
    """The model as a trial holds it, with nothing left open."""
    return model.model_copy(update={"pretrained": describe(model).pretrained, **options(model)})


def check_input(model: Model, image_size: tuple[int, int]) -> None:
    """Raise InputError if the network cannot be built with its options, or cannot take this size."""
    describe(model)
    if fault := _fault(model.model_dump_json(), tuple(image_size)):
        options = f" with {', '.join(f'{k}={v}' for k, v in model.options.items())}" if model.options else ""
        raise InputError(
            f"The model {model.name}{options} cannot take images of {image_size[0]}×{image_size[1]} "
            f"({fault}). Change train.image_size{' or the options' if options else ''}."
        )


def fetch_weights(model: Model) -> None:
    """Put the model's pretrained weights, if it uses any, in this machine's cache."""
    _weights_file(model)


def build(model: Model, num_classes: int, image_size: tuple[int, int], load_weights: bool) -> nn.Module:
    """Build the model. Without `load_weights` it starts at random, ready for a saved state."""
    if own.is_own(model.name):
        return own.build(model, num_classes, image_size, load_weights)
    architecture = _find(model.name)
    backbone = _backbone(architecture, model)
    request = Request(
        network=architecture.network,
        num_classes=num_classes,
        image_size=(image_size[0], image_size[1]),
        options=_options(architecture, model) | ({"backbone": backbone.network} if backbone else {}),
        weights=_weights_file(model) if load_weights else None,
    )
    return import_module(f"cropsweep.models.{architecture.module}").build(request)


def build_for(settings: TrialSettings, load_weights: bool) -> nn.Module:
    """A trial's model."""
    model = build(settings.model, len(settings.classes), settings.preprocessing.image_size, load_weights)
    if settings.train.flip_average:
        chances = {2: settings.train.augment.vertical_flip, 3: settings.train.augment.flip}
        cast("Classifier", model).averaged_flip = tuple(axis for axis in chances if chances[axis])
    return model


def _weights_file(model: Model) -> Path | None:
    tag = describe(model).weights
    return weights_file(tag) if tag else None


def _find(name: str) -> Architecture:
    return TABLE.get(name) or _find_in_timm(name)


def _backbone(architecture: Architecture, model: Model) -> Architecture | None:
    if not (name := _options(architecture, model).get("backbone")):
        return None
    backbone = _find(name)
    if backbone.module != "timm_networks":
        raise InputError(f"model.backbone cannot be {name}. Give a timm network, such as resnet18.")
    return backbone


def _find_in_timm(name: str) -> Architecture:
    import timm

    network, _, tag = name.partition(".")
    if name.endswith(".py"):
        raise InputError(f"Name the function that builds the model too, as in model: {name}:build.")
    if not timm.is_model(network):
        raise InputError(
            f"There is no model called '{name}'. {suggest(name.lower(), [*TABLE, *timm.list_models()])} "
            "`cropsweep models` lists the short names, and any timm name works."
        )
    if tag and name not in (tagged := timm.list_models(f"{network}.*", include_tags=True)):
        remedy = suggest(name, tagged) if tagged else f"Use plain '{network}'."
        raise InputError(f"The model {network} has no weights tagged '{tag}'. {remedy}")
    config = _timm_config(name)
    source = (
        f"timm/{network}.{config.tag}" if config and config.hf_hub_id and config.tag else f"timm/{network}"
    )
    if known := next((entry for entry in TABLE.values() if _is_plain(entry, network)), None):
        # A rate for quick fine-tuning suits one set of weights.
        defaults = known.train_defaults if source == known.source else {}
        return replace(known, name=name, source=source, train_defaults=defaults)
    # Transformers, and the convolutional networks modelled on them, forget their weights at higher rates.
    delicate = (config and config.fixed_input_size) or re.search("vit|former|convnext|vgg", network)
    lr = None if re.fullmatch(r"resnet\d+", network) else 1e-4 if delicate else 5e-4
    return Architecture(name, name, "timm_networks", source, TimmOptions, lr)


def _is_plain(entry: Architecture, network: str) -> bool:
    return entry.module == "timm_networks" and entry.network.partition(".")[0] == network


def _timm_config(network: str) -> Any:
    import timm

    return timm.models.get_pretrained_cfg(network)


def _options(architecture: Architecture, model: Model) -> dict[str, Any]:
    for option in model.options:
        if option not in architecture.options:
            remedy = suggest(option, [*architecture.options, "name", "pretrained"])
            raise InputError(f"model.{option} is not an option of {model.name}. {remedy}")
    try:
        return architecture.schema(**model.options).model_dump()
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        subject = f"The options of {model.name} do not fit together"
        if first["loc"]:
            subject = f"model.{first['loc'][0]} of {model.name} cannot be {first['input']!r}"
        raise InputError(f"{subject}: {reason[0].lower()}{reason[1:]}.") from error


def _weights(architecture: Architecture, model: Model) -> str | None:
    if model.pretrained is False:
        return None
    options = _options(architecture, model)
    if options.get("coco"):
        return architecture.coco_source
    if backbone := _backbone(architecture, model):
        return _weights(backbone, Model(name=backbone.name, pretrained=model.pretrained))
    # Whoever names a library's network expects its weights, so their absence is never passed over.
    if not architecture.weights and (model.pretrained or architecture.source):
        raise InputError(
            f"The model {model.name} has no pretrained weights. Set model.pretrained=false to train it "
            "from scratch, or choose another from `cropsweep models`."
        )
    for option in _STRUCTURAL_OPTIONS:
        if options.get(option) != architecture.options.get(option):
            raise InputError(
                f"The pretrained weights of {model.name} do not fit model.{option}={options[option]}. "
                "Remove that option, or set model.pretrained=false."
            )
    return architecture.weights


@lru_cache(maxsize=256)
def _fault(model_json: str, image_size: tuple[int, int]) -> str | None:
    """Why one image fails to pass through the network, if it does."""
    import torch

    model = Model.model_validate_json(model_json)
    # The meta device computes shapes only. Detectors and a few classifiers read values, which it cannot do.
    for device in ("meta", "cpu") if _find(model.name).kind == "classifier" else ("cpu",):
        try:
            with torch.random.fork_rng(devices=[]), torch.device(device), torch.no_grad():
                build(model, 2, image_size, load_weights=False).eval()(torch.zeros(1, 3, *image_size))
            return None
        except (RuntimeError, AssertionError, TypeError, ValueError, ZeroDivisionError) as error:
            fault = str(error).strip().partition("\n")[0].rstrip(".") or "the shapes do not fit"
            if "meta" not in fault.lower():
                break
    return fault
