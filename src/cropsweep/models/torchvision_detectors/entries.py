"""Its entries in the model table."""

from cropsweep.models.architecture import Architecture

RCNN_AND_SSD: tuple[Architecture, ...] = ()
