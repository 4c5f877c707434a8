"""model.json: how to feed an exported model and read its outputs, for a program that has no cropsweep."""

from typing import Any

from cropsweep.datasets.preprocess import PADDING
from cropsweep.datasets.tiles import OVERLAP
from cropsweep.inference.networks import NetworkPredictor
from cropsweep.records import Preprocessing

FORMAT = 1
INPUT = "images"
OUTPUTS = {
    "classify": {"probabilities": "(batch, classes), calibrated"},
    "regress": {"value": "(batch,), in the label's units"},
    "detect": {
        "boxes": "(batch, slots, 4): left, top, right, bottom, in the input's pixels",
        "scores": "(batch, slots, classes)",
    },
}


def describe(predictor: NetworkPredictor) -> dict[str, Any]:
    settings = predictor.settings
    facts = {
        "format": FORMAT,
        "task": settings.task,
        "model": settings.model.name,
        "variant": predictor.variant,
        "trial": settings.name,
        "classes": settings.classes,
        "input": {
            "name": INPUT,
            "type": "float32",
            "shape": ["batch", 3, *settings.preprocessing.image_size],
        },
        "preprocessing": _preprocessing(settings.preprocessing),
        "outputs": OUTPUTS[settings.task],
    }
    if settings.task == "detect":
        facts["postprocessing"] = {
            "steps": [
                "Give each slot its likeliest class, and keep those whose score is threshold or more.",
                "Within each class, suppress a box that overlaps a likelier one by an IoU above nms_iou.",
            ],
            "threshold": predictor.calibration.threshold,
            "nms_iou": getattr(predictor.model, "nms_iou", None),
        }
    return facts


def _preprocessing(settings: Preprocessing) -> dict[str, Any]:
    tiling = "Cut into tiles of the input's size that overlap by tile_overlap or more."
    return {
        "steps": [
            "Decode to sRGB, in RGB order, and turn upright by the EXIF orientation.",
            "Resize to fit inside fit_size (height, width), keeping the aspect ratio: by area when reducing, "
            "else bilinearly.",
            *([tiling] if settings.frame else []),
            "For a 16-bit image, map deep_range to 0 and 255.",
            "Centre on a canvas of the input's size filled with padding, rounding the offset down.",
            "Divide by 255, subtract mean and divide by std.",
        ],
        "fit_size": settings.fitted_size,
        **({"tile_overlap": OVERLAP} if settings.frame else {}),
        "deep_range": settings.deep_range or (0, 65535),
        "padding": PADDING,
        "mean": settings.mean,
        "std": settings.std,
    }
