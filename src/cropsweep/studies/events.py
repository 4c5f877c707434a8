"""A trial's TensorBoard events, written with TensorBoard's own protos so that they can go to S3."""

from __future__ import annotations

import io
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from cropsweep.records import Epoch, TrialResult, TrialSettings
from cropsweep.runs import TrialFolder
from cropsweep.tasks.pictures import can_draw
from cropsweep.tasks.table import higher_is_better
from cropsweep.training.background import Background


class EventLog:
    """Call `start` first. Every call is stored without delay, so the board shows running trials."""

    def __init__(
        self,
        folder: TrialFolder,
        settings: TrialSettings,
        hparams: Mapping[str, str | float | int | bool],
        background: Background | None = None,
    ) -> None:
        self._folder = folder
        self._file = folder.events
        self._background = background or Background()
        self._content = b""
        self._metric = settings.train.metric
        self._classes = settings.classes
        self._hparams = hparams
        self._best = math.nan
        self._step = 0

    def start(self, history: list[Epoch]) -> None:
        """Begin the file anew, which drops any epoch that was logged but not checkpointed."""
        self._best, self._step = math.nan, 0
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
            _event(0, [_session_value("start", session)]),
            *map(self._epoch_event, history),
        ]
        self._content = _records(events)
        self._background.do(partial(self._file.write_bytes, self._content))

    def epoch(self, epoch: Epoch) -> None:
        self._add(self._epoch_event(epoch))

    def images(self, tag: str, step: int, picture: Image.Image, encoding: str = "PNG") -> None:
        encoded = io.BytesIO()
        picture.save(encoded, encoding)
        image = Summary.Image(
            height=picture.height, width=picture.width, colorspace=3, encoded_image_string=encoded.getvalue()
        )
        values = [Summary.Value(tag=tag, image=image)]
        if not all(map(can_draw, self._classes)):
            values.append(self._class_key())
        self._add(_event(step, values))

    def end(self, result: TrialResult) -> None:
        if not self._content:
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
        values = [*_scalar_values(scalars), _session_value("end", session)]
        self._add(_event(self._step, values))

    def _add(self, event: Event) -> None:
        record = _records([event])
        self._content += record
        if self._file.is_remote:  # an object cannot grow, and reading it back would cost a request
            self._background.do(partial(self._file.write_bytes, self._content))
        else:
            self._background.do(partial(self._file.append_bytes, record))

    def _epoch_event(self, epoch: Epoch) -> Event:
        self._step = epoch.epoch
        better = np.fmax if higher_is_better(self._metric) else np.fmin
        self._best = float(better(self._best, epoch.val.get(self._metric, math.nan)))
        scalars = {
            # The HParams tab shows each curve's last value, and trials are ranked by their best.
            f"best_val/{self._metric}": self._best,
            "loss/train": epoch.train_loss,
            **({"loss/val": epoch.val_loss} if math.isfinite(epoch.val_loss) else {}),
            "train/lr": epoch.lr,
            **{f"val/{name}": score for name, score in epoch.val.items()},
        }
        return _event(epoch.epoch, _scalar_values(scalars))

    def _class_key(self) -> Summary.Value:
        """The names behind numbered labels, for the Text tab, where the browser draws any script."""
        from tensorboard.util.tensor_util import make_tensor_proto

        # An indented block is shown as it is, whatever Markdown the names hold.
        key = "\n".join(f"    #{number} {name}" for number, name in enumerate(self._classes, 1))
        text = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        return Summary.Value(tag="classes", metadata=text, tensor=make_tensor_proto(key))


def _event(step: int, values: list[Summary.Value]) -> Event:
    return Event(wall_time=time.time(), step=step, summary=Summary(value=values))


def _scalar_values(scalars: Mapping[str, float]) -> list[Summary.Value]:
    return [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]


def _session_value(moment: str, session: plugin_data_pb2.HParamsPluginData) -> Summary.Value:
    """As the plugin's own `metadata` module makes it, which would import boto3 and a stub of TensorFlow."""
    plugin = SummaryMetadata.PluginData(plugin_name="hparams", content=session.SerializeToString())
    return Summary.Value(
        tag=f"_hparams_/session_{moment}_info",
        metadata=SummaryMetadata(plugin_data=plugin),
        tensor={"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 0}]}},
    )


def _records(events: Sequence[Event]) -> bytes:
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()
