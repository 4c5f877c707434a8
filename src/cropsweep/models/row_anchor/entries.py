"""Its entries in the model table."""

from cropsweep.models.architecture import Architecture

ROW_ANCHOR: tuple[Architecture, ...] = ()
