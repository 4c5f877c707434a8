"""Its entries in the model table."""

from cropsweep.models.architecture import Architecture

YOLOV5: tuple[Architecture, ...] = ()
