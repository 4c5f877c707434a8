"""From labelled images to trained models, comparisons and a report."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cropsweep.errors import InputError

if TYPE_CHECKING:
    from cropsweep.api import audit, board, plan, report, run, status
    from cropsweep.cluster.submit import submit
    from cropsweep.evaluation import evaluate
    from cropsweep.fluorescence_table import fluorescence
    from cropsweep.inference.export import export
    from cropsweep.inference.loading import load
    from cropsweep.prediction import predict
    from cropsweep.sensors.thermal_files import read_thermal
    from cropsweep.thermal_table import thermal

__all__ = [
    "InputError",
    "audit",
    "board",
    "evaluate",
    "export",
    "fluorescence",
    "load",
    "plan",
    "predict",
    "read_thermal",
    "report",
    "run",
    "status",
    "submit",
    "thermal",
]
# Where the verbs that are not in api.py live.
_MODULES = {
    "evaluate": "evaluation",
    "export": "inference.export",
    "fluorescence": "fluorescence_table",
    "load": "inference.loading",
    "predict": "prediction",
    "read_thermal": "sensors.thermal_files",
    "submit": "cluster.submit",
    "thermal": "thermal_table",
}

# By default torch's threads spin while they wait for each other, which makes training up to a hundred
# times slower as soon as another program takes one of their cores. Read when torch is first imported.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `cropsweep --help` loads none of the heavy libraries.
    if name not in __all__:
        raise AttributeError(f"module 'cropsweep' has no attribute '{name}'")
    return getattr(import_module(f"cropsweep.{_MODULES.get(name, 'api')}"), name)
