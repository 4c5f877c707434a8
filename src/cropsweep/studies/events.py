"""A trial's TensorBoard events, written with TensorBoard's own protos so that they can go to S3."""

from __future__ import annotations

import io
import math
import time
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from cropsweep.records import Epoch, TrialResult, TrialSettings
from cropsweep.runs import TrialFolder
from cropsweep.tasks.class_metrics import higher_is_better

MOST_SAMPLES = 16
# Beyond this many classes, a confusion matrix is shown as colour alone.
MOST_LABELLED_CLASSES = 20
BLUE, VERMILION = (0, 114, 178), (213, 94, 0)


class EventLog:
    """Call `start` first. Every call reaches the file at once, so the board shows running trials."""

    def __init__(
        self, folder: TrialFolder, settings: TrialSettings, hparams: Mapping[str, str | float | int | bool]
    ) -> None:
        self._folder = folder
        self._file = folder.events
        self._started = False
        self._metric = settings.train.metric
        self._classes = settings.classes
        self._hparams = hparams
        self._best = math.nan
        self._step = 0

    def start(self, history: list[Epoch]) -> None:
        """Begin the file anew, which drops any epoch that was logged but not checkpointed."""
        self._started, self._best, self._step = True, math.nan, 0
        # Without a group name, the HParams tab lists each trial under the name of its run.
        session = plugin_data_pb2.HParamsPluginData()
        session.session_start_info.start_time_secs = time.time()
        for key, value in self._hparams.items():
            kind = "bool" if isinstance(value, bool) else "string" if isinstance(value, str) else "number"
            setattr(session.session_start_info.hparams[key], f"{kind}_value", value)
        events = [
            Event(wall_time=time.time(), file_version="brain.Event:2"),
            # Tells a board that has read an earlier attempt to forget it.
            Event(wall_time=time.time(), step=0, session_log=SessionLog(status=SessionLog.START)),
            _event(0, [_session_value(metadata.SESSION_START_INFO_TAG, session)]),
            *map(self._epoch_event, history),
        ]
        self._file.write_bytes(_records(events))

    def epoch(self, epoch: Epoch) -> None:
        self._file.append_bytes(_records([self._epoch_event(epoch)]))

    def images(self, tag: str, step: int, picture: Image.Image, encoding: str = "PNG") -> None:
        encoded = io.BytesIO()
        picture.save(encoded, encoding)
        image = Summary.Image(
            height=picture.height, width=picture.width, colorspace=3, encoded_image_string=encoded.getvalue()
        )
        values = [Summary.Value(tag=tag, image=image)]
        if not all(map(_can_draw, self._classes)):
            values.append(self._class_key())
        self._file.append_bytes(_records([_event(step, values)]))

    def confusion(self, matrix: np.ndarray, step: int, part: str) -> None:
        self.images(f"confusion/{part}", step, _confusion_picture(np.asarray(matrix), self._labels()))

    def samples(
        self, pixels: list[np.ndarray], truths: list[int], probabilities: np.ndarray, step: int
    ) -> None:
        """`pixels` are uint8 (height, width, 3). The first MOST_SAMPLES are shown."""
        if len(pixels):
            picture = _samples_picture(pixels[:MOST_SAMPLES], truths, probabilities, self._labels())
            # RecordWriter's checksum is pure Python, so a small JPEG is logged much sooner than a PNG.
            self.images("predictions", step, picture, "JPEG")

    def end(self, result: TrialResult) -> None:
        if not self._started:
            # A trial that failed before its first epoch still gets its row in the HParams tab.
            self.start(self._folder.history())
        session = plugin_data_pb2.HParamsPluginData()
        session.session_end_info.end_time_secs = time.time()
        session.session_end_info.status = (
            api_pb2.STATUS_FAILURE if result.status == "failed" else api_pb2.STATUS_SUCCESS
        )
        # TensorBoard has no status for a pruned trial, so that is a column of its own.
        scalars = {"pruned": float(result.status == "pruned")}
        scalars |= {f"test/{name}": score for name, score in result.test.items()}
        values = [*_scalar_values(scalars), _session_value(metadata.SESSION_END_INFO_TAG, session)]
        self._file.append_bytes(_records([_event(self._step, values)]))

    def _epoch_event(self, epoch: Epoch) -> Event:
        self._step = epoch.epoch
        better = np.fmax if higher_is_better(self._metric) else np.fmin
        self._best = float(better(self._best, epoch.val.get(self._metric, math.nan)))
        scalars = {
            # The HParams tab shows each curve's last value, and trials are ranked by their best.
            f"best_val/{self._metric}": self._best,
            "loss/train": epoch.train_loss,
            "loss/val": epoch.val_loss,
            "train/lr": epoch.lr,
            **{f"val/{name}": score for name, score in epoch.val.items()},
        }
        return _event(epoch.epoch, _scalar_values(scalars))

    def _labels(self) -> list[str]:
        return [
            (name if len(name) <= 20 else f"{name[:9]}..{name[-9:]}") if _can_draw(name) else f"#{number}"
            for number, name in enumerate(self._classes, 1)
        ]

    def _class_key(self) -> Summary.Value:
        """The names behind numbered labels, for the Text tab, where the browser draws any script."""
        from tensorboard.util.tensor_util import make_tensor_proto

        # An indented block is shown as it is, whatever Markdown the names hold.
        key = "\n".join(f"    #{number} {name}" for number, name in enumerate(self._classes, 1))
        text = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        return Summary.Value(tag="classes", metadata=text, tensor=make_tensor_proto(key))


def _can_draw(name: str) -> bool:
    """Pillow's built-in font has little beyond ASCII."""
    return name.isascii() and name.isprintable()


def _event(step: int, values: list[Summary.Value]) -> Event:
    return Event(wall_time=time.time(), step=step, summary=Summary(value=values))


def _scalar_values(scalars: Mapping[str, float]) -> list[Summary.Value]:
    return [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]


def _session_value(tag: str, session: plugin_data_pb2.HParamsPluginData) -> Summary.Value:
    return Summary.Value(
        tag=tag, metadata=metadata.create_summary_metadata(session), tensor=metadata.NULL_TENSOR
    )


def _records(events: Sequence[Event]) -> bytes:
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()


def _confusion_picture(matrix: np.ndarray, labels: list[str]) -> Image.Image:
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    colours = Image.fromarray((255 - shares[..., None] * (255 - np.array(BLUE))).astype(np.uint8))
    if len(labels) > MOST_LABELLED_CLASSES:
        side = len(labels) * max(1, 480 // len(labels))
        return colours.resize((side, side), Image.Resampling.NEAREST)

    cell, margin = 40, 140
    side = cell * len(labels)
    font = ImageFont.load_default(12)
    names = Image.new("RGB", (margin, side), "white")
    for row, label in enumerate(labels):
        ImageDraw.Draw(names).text((margin - 6, (row + 0.5) * cell), label, "black", font, "rm")
    picture = Image.new("RGB", (margin + side, side + margin), "white")
    picture.paste(names, (0, 0))
    picture.paste(names.transpose(Image.Transpose.ROTATE_90), (margin, side))
    picture.paste(colours.resize((side, side), Image.Resampling.NEAREST), (margin, 0))
    pen = ImageDraw.Draw(picture)
    pen.text((8, side + margin - 40), "rows: true\ncolumns: predicted", "gray", font)
    for row, column in zip(*matrix.nonzero(), strict=True):
        centre = (margin + (column + 0.5) * cell, (row + 0.5) * cell)
        ink = "white" if shares[row, column] > 0.6 else "black"
        pen.text(centre, str(int(matrix[row, column])), ink, font, "mm")
    return picture


def _samples_picture(
    pixels: list[np.ndarray], truths: list[int], probabilities: np.ndarray, labels: list[str]
) -> Image.Image:
    width, height, caption, columns = 168, 112, 36, min(4, len(pixels))
    font = ImageFont.load_default(12)
    picture = Image.new(
        "RGB", (columns * width, math.ceil(len(pixels) / columns) * (height + caption)), "white"
    )
    pen = ImageDraw.Draw(picture)
    for number, (image, truth, shares) in enumerate(zip(pixels, truths, probabilities, strict=False)):
        left, top = number % columns * width + 2, number // columns * (height + caption)
        picture.paste(ImageOps.contain(Image.fromarray(image), (width - 4, height)), (left, top))
        predicted = int(shares.argmax())
        pen.text((left, top + height + 2), f"true: {labels[truth]}", "black", font)
        ink = BLUE if predicted == truth else VERMILION
        pen.text((left, top + height + 17), f"{shares[predicted]:.0%} {labels[predicted]}", ink, font)
    return picture
