"""A whole trial on a node that has only the store."""

import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import timm
import torch
import toy

from cropsweep import s3
from cropsweep.errors import Unavailable
from cropsweep.job_file import load_job
from cropsweep.models import weights
from cropsweep.runs import Run
from cropsweep.storage import Location, shared_folder
from cropsweep.studies.plan import Planner
from cropsweep.studies.staging import share
from cropsweep.studies.trial import carry_out, failure_recorded


class Driver:
    def __init__(self, fail_after=None, error=None):
        self.said, self.epochs, self._fail_after, self._error = [], [], fail_after, error

    def say(self, text):
        self.said.append(text)

    def on_step(self, name, epochs_done):
        pass

    def on_epoch(self, name, history):
        self.epochs.append(len(history))
        if len(history) == self._fail_after:
            raise self._error
        return True


@pytest.fixture
def order_for(tmp_path):
    def order_for(out, *overrides):
        job = toy.job(toy.split_folders(tmp_path / "leaves", 4, 2, 2, "ab"))
        planner = Planner(load_job(job, ["train.epochs=3", *overrides]), "cpu", lambda *progress: None)
        return planner.order(
            planner.settings(planner.variant_job(planner.variants[0], {}), 0, 0), Location.of(out)
        )

    return order_for


def attempt(order, driver):
    with failure_recorded(order):
        carry_out(order, driver, torch.device("cpu"))
    return Run(order.out).trial(order.settings.name)


def test_a_node_fetches_the_pack_and_weights_once_and_needs_no_hub(
    order_for, s3_bucket, tmp_path, private_cache, monkeypatch
):
    file, moved = tmp_path / "model.safetensors", []
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), file)
    monkeypatch.setattr(weights, "_timm_file", lambda network: file)
    for move in (s3.S3Object.upload, s3.S3Object.download):

        def counted(self, path, move=move):
            moved.extend([move.__name__] * (".cropsweep" in self._uri))
            return move(self, path)

        monkeypatch.setattr(s3.S3Object, move.__name__, counted)
    local = order_for(f"{s3_bucket}/runs/a", "model.pretrained=true", "train.epochs=1")
    orders = [share(local), share(replace(local, out=local.out.parent / "b", claim=None))]
    assert len(shared_folder(local.out).files()) == 2

    file.unlink()
    shutil.rmtree(private_cache)
    monkeypatch.setattr(weights, "_timm_file", lambda network: pytest.fail("the node asked the hub"))
    assert [attempt(order, Driver()).result().status for order in orders] == ["done", "done"]
    assert moved == ["upload", "upload", "download", "download"]


def test_an_outage_and_a_damaged_checkpoint_leave_the_result_as_it_was(order_for, s3_bucket, tmp_path):
    order = order_for(f"{s3_bucket}/out")
    expected = attempt(share(replace(order, out=Location.of(tmp_path / "out"))), Driver())
    with pytest.raises(Unavailable):
        attempt(order, Driver(3, Unavailable()))
    folder = Run(order.out).trial(order.settings.name)
    assert (folder.result(), folder.traceback.is_file(), len(folder.history())) == (None, False, 3)

    folder.checkpoint.write_bytes(folder.checkpoint.read_bytes()[:-9])
    attempt(order, driver := Driver())
    assert driver.epochs == [2, 3] and "damaged" in driver.said[0]
    assert folder.weights.read_bytes() == expected.weights.read_bytes()
    assert not [entry for entry in folder.location.files() if "checkpoint" in entry.path]

    attempt(order, driver := Driver())
    assert not driver.epochs


def test_there_is_no_result_until_all_else_is_stored(order_for, tmp_path, monkeypatch):
    def append(self, content, append=Location.append_bytes):
        if b"session_end_info" in content:
            raise Unavailable
        append(self, content)

    monkeypatch.setattr(Location, "append_bytes", append)
    order = order_for(tmp_path / "out", "train.epochs=1")
    with pytest.raises(Unavailable):
        attempt(order, Driver())
    folder = Run(order.out).trial(order.settings.name)
    assert folder.checkpoint.is_file() and not folder.result()


def test_running_out_of_memory_gives_the_remedy(order_for, tmp_path):
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(1 << 60, dtype=torch.uint8)
    order = order_for(tmp_path / "out")
    for error in (refusal.value, torch.OutOfMemoryError(), RuntimeError("CUDA error: out of memory")):
        assert (
            "batches of 8 at 32×32. Lower train.batch_size" in attempt(order, Driver(1, error)).result().error
        )
