"""Its entries in the model table."""

from cropsweep.job import Section
from cropsweep.models.architecture import Architecture


class YoloOptions(Section):
    backbone: str | None = None  # a timm network, in place of the CSP backbone


YOLOV5 = tuple(
    Architecture(
        name,
        f"YOLOv5 {size}: a one-stage detector with anchors fitted to the data",
        "yolov5.network",
        None,
        YoloOptions,
        lr=lr,
        kind="detector",
        train_defaults={"mosaic": 0.5, "batch_size": 8},
    )
    for name, size, lr in (("yolov5n", "nano", 2e-3), ("yolov5s", "small", 1.5e-3))
)
