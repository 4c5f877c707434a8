"""The models that have a short name. Reading this table imports no deep-learning library."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from pydantic import Field, field_validator

from cropsweep.job import Count, Number, Section
from cropsweep.models.architecture import Architecture
from cropsweep.models.row_anchor.entries import ROW_ANCHOR
from cropsweep.models.torchvision_detectors.entries import RCNN_AND_SSD
from cropsweep.models.yolov5.entries import YOLOV5

Rate = Annotated[Number, Field(ge=0, lt=1)]


class HeadOptions(Section):
    drop_rate: Rate = 0


class TimmOptions(HeadOptions):
    drop_path_rate: Rate = 0


class VggOptions(HeadOptions):
    # Scales the first dense layer, which holds three quarters of the parameters.
    mlp_ratio: Annotated[Number, Field(ge=0.01, le=1)] = 1


class VitOptions(TimmOptions):
    depth: Annotated[Count, Field(le=48)] = 12


class GapOptions(Section):
    dropout: Rate = 0.5


class DroughtNetOptions(Section):
    glaf_blocks: Annotated[Count, Field(le=32)] = 5
    transformer_blocks: Annotated[Count, Field(le=32)] = 2
    kernel_size: Annotated[Count, Field(le=31)] = 3
    width: Annotated[Number, Field(gt=0, le=4)] = 1

    @field_validator("kernel_size")
    @classmethod
    def _check_odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("give an odd size, such as 3, 5 or 7")
        return size


def _timm(
    name: str, description: str, network: str, lr: float | None, schema: type[Section] = TimmOptions
) -> Architecture:
    return Architecture(name, description, "timm_networks", f"timm/{network}", schema, lr)


def _torchvision(name: str, description: str, network: str, lr: float) -> Architecture:
    return Architecture(name, description, "torchvision_networks", f"torchvision/{network}", HeadOptions, lr)


# Tags are spelled out so that a new release of a library cannot change what a short name means.
_ARCHITECTURES = (
    Architecture(
        "mungbean-droughtnet",
        "CNN and transformer branches, for drought in fluorescence images",
        "droughtnet",
        None,
        DroughtNetOptions,
        lr=3e-4,
    ),
    Architecture(
        "vgg16-gap",
        "VGG16 with a pooled head, for nitrogen status",
        "vgg16_gap",
        "timm/vgg16.tv_in1k",
        GapOptions,
        lr=5e-5,
    ),
    replace(_timm("resnet18", "ResNet-18", "resnet18.a1_in1k", None), train_defaults={"quick_lr": 5e-3}),
    _timm("resnet50", "ResNet-50", "resnet50.a1_in1k", None),
    _timm("vgg16", "VGG16", "vgg16.tv_in1k", 5e-5, VggOptions),
    _timm("vgg19", "VGG19", "vgg19.tv_in1k", 5e-5, VggOptions),
    _torchvision("alexnet", "AlexNet", "alexnet.IMAGENET1K_V1", 1e-4),
    _timm("convnext", "ConvNeXt-Tiny", "convnext_tiny.fb_in1k", 1e-4),
    _timm("efficientnetv2", "EfficientNetV2-S", "tf_efficientnetv2_s.in21k_ft_in1k", 5e-4),
    _timm("mobilenetv1", "MobileNetV1", "mobilenetv1_100.ra4_e3600_r224_in1k", 1e-3),
    _timm("mobilenetv2", "MobileNetV2", "mobilenetv2_100.ra_in1k", 1e-3),
    _timm("mobilenetv3", "MobileNetV3-Small", "mobilenetv3_small_100.lamb_in1k", 1e-3),
    _torchvision("shufflenetv2", "ShuffleNetV2 1.0×", "shufflenet_v2_x1_0.IMAGENET1K_V1", 1e-3),
    _timm("vit", "ViT-Base/16", "vit_base_patch16_224.augreg2_in21k_ft_in1k", 5e-5, VitOptions),
    _timm("deit", "DeiT-Small/16", "deit_small_patch16_224.fb_in1k", 1e-4, VitOptions),
    _timm("mobilevit", "MobileViT-S", "mobilevit_s.cvnets_in1k", 5e-4),
    _timm("swin", "Swin-Tiny", "swin_tiny_patch4_window7_224.ms_in1k", 1e-4),
    *ROW_ANCHOR,
    *YOLOV5,
    *RCNN_AND_SSD,
)

TABLE = {architecture.name: architecture for architecture in _ARCHITECTURES}
