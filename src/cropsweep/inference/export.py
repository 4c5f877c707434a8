"""The verb `export`: a run's model as ONNX, with all that is needed to feed it."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from cropsweep.datasets import tiles
from cropsweep.datasets.preprocess import Preprocessor
from cropsweep.errors import InputError
from cropsweep.images import load_fitted
from cropsweep.inference import labelled as labels
from cropsweep.inference.description import describe
from cropsweep.inference.loading import load, task_of
from cropsweep.inference.networks import NetworkPredictor
from cropsweep.inference.predictor import File
from cropsweep.inference.scoring import score
from cropsweep.inference.writer import check_free, write_bytes, writing
from cropsweep.job import Data
from cropsweep.job_file import JobSource, load_job
from cropsweep.runs import Run
from cropsweep.selection import best_trial
from cropsweep.storage import Location

_CALIBRATION_IMAGES, _CHECKED_IMAGES = 64, 4
_EXPORTABLE = (
    "ONNX export is for classifiers, regressors, row-anchor and YOLOv5. `cropsweep predict` works with all."
)


@dataclass(frozen=True)
class Int8:
    """The reduced model beside the whole one, both scored on the run's test images."""

    size_mb: float
    metric: str
    score: float
    float_score: float


@dataclass(frozen=True)
class Exported:
    variant: str
    model: str  # model.onnx
    description: str  # model.json: classes, preprocessing and outputs
    size_mb: float
    difference: float  # the largest between ONNX Runtime's outputs and PyTorch's
    int8_model: str | None = None
    int8: Int8 | None = None


def export(
    run: File,
    variant: str | None = None,
    *,
    out: File | None = None,
    int8: bool = False,
    data: JobSource | None = None,
    model_file: File | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write model.onnx and model.json to `out`, by default OUT/export, once ONNX Runtime agrees with PyTorch.

    `int8` adds model-int8.onnx, calibrated on training images and scored on the test images. It needs
    the run's dataset: if that has moved, give its place as `data`.

    >>> cropsweep.export("runs/coffee", int8=True).int8.score
    """
    folder = Run(run)
    if (task := task_of(folder, best_trial(folder, variant))) in ("segment", "grade"):
        raise InputError(f"A model for the task {task} cannot be exported. {_EXPORTABLE}")
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("Exporting needs the ONNX libraries. Install them: pip install 'cropsweep[onnx]'")
    target = Location.of(out) if out else folder.location / "export"
    whole, description, reduced = (target / name for name in ("model.onnx", "model.json", "model-int8.onnx"))
    check_free([whole, description, reduced], overwrite or not out)
    predictor = load(run, variant, model_file=model_file)
    assert isinstance(predictor, NetworkPredictor)
    if task == "detect" and not hasattr(predictor.model, "dense"):
        raise InputError(f"{predictor.settings.model.name} cannot be exported. {_EXPORTABLE}")
    dataset = load_job(data).job.data if data else predictor.trained_on
    test_set = labels.own_test_set(folder, predictor, dataset) if int8 else None

    from cropsweep.inference import onnx_graph

    # A GPU's reduced-precision convolutions are no reference for the check.
    predictor.device = torch.device("cpu")
    predictor.model.cpu()
    facts, images, small = describe(predictor), _check_inputs(folder, predictor), None
    with TemporaryDirectory() as scratch:
        files = {whole: Path(scratch, whole.name)}
        onnx_graph.write_graph(predictor.members[0], images[:2], json.dumps(facts), files[whole])
        session, graph = onnx_graph.Session(files[whole]), onnx_graph.Graph(predictor.members[0])
        with torch.no_grad():
            difference = np.max(
                [onnx_graph.largest_difference(graph(x), session(x)) for x in (images, images[:1])]
            )
        if not difference <= onnx_graph.TOLERANCE:
            raise InputError(
                f"The ONNX form of {predictor.settings.model.name} differs from PyTorch's outputs by "
                f"{difference:.2g}, so nothing was written. Use `cropsweep predict` instead."
            )
        if test_set:
            files[reduced] = Path(scratch, reduced.name)
            onnx_graph.write_int8(files[whole], _training_inputs(folder, predictor, dataset), files[reduced])
            small = _measure(predictor, labels.prepare(predictor, test_set, _silent), files[reduced])
        reduced.delete()  # an earlier export's, of other weights
        for place, file in files.items():
            with writing(place) as copy:
                shutil.copyfile(file, copy)
        size = files[whole].stat().st_size / 1e6
    facts |= {"difference_from_pytorch": float(difference)} | ({"int8": asdict(small)} if small else {})
    write_bytes(description, json.dumps(facts, indent=1, ensure_ascii=False).encode())
    return Exported(
        predictor.variant,
        str(whole),
        str(description),
        size,
        float(difference),
        str(reduced) if small else None,
        small,
    )


def _input(predictor: NetworkPredictor, file: Path | bytes) -> Tensor:
    """The network's input for an image, or for its middle tile."""
    preprocessing = predictor.settings.preprocessing
    pixels = load_fitted(file, *preprocessing.fitted_size)
    windows = tiles.windows(pixels.shape, preprocessing.image_size)
    return Preprocessor(preprocessing, predictor.device).inputs(
        [tiles.cut(pixels, windows[len(windows) // 2])]
    )


def _check_inputs(run: Run, predictor: NetworkPredictor) -> Tensor:
    """The run's thumbnails: real images, wherever the dataset is."""
    jpegs = list(run.thumbnails().values())
    return torch.cat(
        [_input(predictor, jpegs[n * len(jpegs) // _CHECKED_IMAGES]) for n in range(_CHECKED_IMAGES)]
    )


def _training_inputs(run: Run, predictor: NetworkPredictor, data: Data) -> Iterator[Tensor]:
    names = [image for image, part in run.parts(predictor.settings.fold).items() if part == "train"]
    picked = np.random.default_rng(0).permutation(names)[:_CALIBRATION_IMAGES].tolist()
    for sample in labels.chosen(labels.read_labels(predictor, data), picked, data.source).samples:
        yield _input(predictor, sample.path)


def _measure(predictor: NetworkPredictor, test_set: labels.Labelled, file: Path) -> Int8:
    from cropsweep.inference.onnx_graph import Session

    session, metric = Session(file), predictor.settings.train.metric
    whole = score(predictor, test_set, _silent).scores()[metric]
    if predictor.task == "detect":
        vars(predictor.model)["dense"] = session  # what the model does after `dense` stays as it is
    network = predictor.model if predictor.task == "detect" else lambda images: session(images)[0]
    return Int8(
        file.stat().st_size / 1e6,
        metric,
        score(predictor, test_set, _silent, network).scores()[metric],
        whole,
    )


def _silent(what: str, done: int, total: int) -> None:
    pass
