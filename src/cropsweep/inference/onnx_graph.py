"""A network as an ONNX file: writing it, running it, checking it and reducing it to int8."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from torch import Tensor, nn

from cropsweep.errors import InputError
from cropsweep.inference.description import INPUT, OUTPUTS
from cropsweep.inference.saved import SavedModel
from cropsweep.tasks.classify import probabilities
from cropsweep.tasks.regress import values

OPSET = 18
TOLERANCE = 1e-3
_REDUCED = ["Conv", "Gemm", "MatMul"]


class Graph(nn.Module):
    """The model with what follows it in `predict`: calibration, or the label's units."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        self.model: Any = saved.model
        self._settings, self._calibration = saved.settings, saved.calibration

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self._settings.task == "detect":
            return tuple(self.model.dense(images))
        outputs = self.model(images)
        if self._settings.task == "regress":
            return (values(outputs, self._settings),)
        return (probabilities(outputs, self._calibration),)


class Session:
    """An ONNX file, called as its Graph is."""

    def __init__(self, file: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs = self._session.run(None, {INPUT: images.cpu().contiguous().numpy()})
        return tuple(map(torch.from_numpy, outputs))


def write_graph(saved: SavedModel, example: Tensor, description: str, file: Path) -> None:
    """The batch size stays free. `example` has two images or more, or it would be taken as fixed."""
    try:
        with _silenced():
            program = torch.onnx.export(
                Graph(saved).eval(),
                (example.contiguous(),),
                input_names=[INPUT],
                output_names=list(OUTPUTS[saved.settings.task]),
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300].rstrip(".")
        raise InputError(
            f"{saved.settings.model.name} cannot be written as ONNX ({cause}). Its forward pass must not "
            "branch on the values of tensors. `cropsweep predict` works without ONNX."
        ) from error
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter notes each node's source file, with this machine's paths.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    model.metadata_props.add(key="cropsweep", value=description)
    onnx.save(model, file)


def largest_difference(expected: Sequence[Tensor], found: Sequence[Tensor]) -> float:
    """Outputs above 1, such as a box's edges, are compared as shares of the largest."""
    if [one.shape for one in expected] != [one.shape for one in found]:
        return float("inf")
    scales = [one.abs().max().clamp_min(1) for one in expected]
    first, second = (
        [one / scale for one, scale in zip(side, scales, strict=True)] for side in (expected, found)
    )
    if len(expected) == 1:
        return float((first[0] - second[0]).abs().max())
    return max(map(_between_slots, torch.cat(first, 2), torch.cat(second, 2)))


def _between_slots(expected: Tensor, found: Tensor) -> float:
    """Where a head keeps its likeliest slots, rounding orders near-ties and decides the last ones kept."""
    gaps, best = (expected - found).abs().amax(1), expected[:, 4:].amax(1)
    for slot in (gaps > TOLERANCE / 10).nonzero()[:, 0]:
        gaps[slot] = (found - expected[slot]).abs().amax(1).min()
    ranked = (best.sort().values - found[:, 4:].amax(1).sort().values).abs()
    return float(torch.cat([gaps[(best > best.min() + 1e-5) | (gaps <= TOLERANCE)], ranked]).max())


def write_int8(source: Path, inputs: Iterable[Tensor], file: Path) -> None:
    """Only the weights and inputs of convolutions and dense layers are reduced.

    Outputs, depthwise convolutions and the first layers stay as they are. They hold few weights, and
    reducing them too halved the score of a MobileNetV3.
    """
    convolutions = [node for node in onnx.load(source).graph.node if node.op_type == "Conv"]
    depthwise = [node for node in convolutions if any(a.name == "group" and a.i > 1 for a in node.attribute)]
    feeds = ({INPUT: images.cpu().contiguous().numpy()} for images in inputs)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    with _silenced():
        quantization.quantize_static(
            source,
            file,
            Reader(),
            op_types_to_quantize=_REDUCED,
            nodes_to_exclude=[node.name for node in depthwise + convolutions[: len(convolutions) // 5]],
            extra_options={"OpTypesToExcludeOutputQuantization": _REDUCED},
            per_channel=True,
            reduce_range=True,  # full-range weights overflow on x86 processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )


@contextmanager
def _silenced() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
