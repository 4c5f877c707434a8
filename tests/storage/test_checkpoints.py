import json
import threading

import pytest
import safetensors.torch
import torch

from cropsweep.errors import Unavailable
from cropsweep.records import Epoch
from cropsweep.storage import Location
from cropsweep.training.background import Background
from cropsweep.training.checkpoints import Checkpoint, Checkpoints


def after(epochs):
    scores = {"stage": 1, "lr": 0.1, "train_loss": 1.0, "val_loss": float("nan"), "val": {}, "seconds": 1.0}
    return Checkpoint(
        history=[Epoch(epoch=number + 1, **scores) for number in range(epochs)],
        best_epoch=epochs,
        weights={"w": torch.full((2,), epochs, dtype=torch.bfloat16), "none": torch.zeros(0)},
        optimizer={"0/step": torch.tensor(float(epochs))},
    )


def described(state):
    tensors = {name: (t.dtype, t.tolist()) for name, t in (state.weights | state.optimizer).items()}
    return repr((state.history, state.best_epoch, sorted(tensors.items()), state.scaler))


@pytest.fixture
def file(tmp_path):
    return Location.of(tmp_path / "checkpoint.safetensors")


def test_any_flipped_bit_or_cut_falls_back_to_the_checkpoint_before(file):
    checkpoints = Checkpoints(file)
    for epochs in (1, 2, 3):
        checkpoints.save(after(epochs))
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))]
    for content in [*flipped, *(whole[:length] for length in (0, 5, 100, len(whole) - 1))]:
        file.path.write_bytes(content)
        said = []
        found = Checkpoints(file).latest(said.append)
        # A flip in the checksum's own name harms nothing else.
        assert described(found) == described(after(2 if said else 3))
    assert said == [f"The checkpoint {file} is damaged. Resuming after epoch 2."]


def test_with_both_damaged_the_trial_starts_again(file, tmp_path):
    for name in ("checkpoint", "checkpoint-2"):
        (tmp_path / f"{name}.safetensors").write_bytes(b"no")
    said = []
    assert not Checkpoints(file).latest(said.append).history
    assert len(said) == 2 and "again" in said[0]


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_checkpoint_of_the_first_release_resumes_and_is_kept_as_the_one_before(file, epochs):
    history = [epoch.model_dump() for epoch in after(epochs).history]
    header = {"history": history, "best_epoch": epochs, "scaler": {}, "format": 1}
    safetensors.torch.save_file({"weights/w": torch.ones(2)}, file.path, {"cropsweep": json.dumps(header)})
    released, checkpoints = file.read_bytes(), Checkpoints(file)
    assert len(checkpoints.latest(pytest.fail).history) == epochs
    checkpoints.save(after(epochs + 1))
    assert file.read_bytes() == released
    assert len(Checkpoints(file).latest(pytest.fail).history) == epochs + 1


def test_training_goes_on_during_one_upload_and_does_not_alter_it(file):
    slow_store, state = threading.Event(), after(1)
    with Background() as background:
        checkpoints, do = Checkpoints(file, background), background.do
        background.do = lambda write: do(lambda: slow_store.wait(60) and write())
        checkpoints.save(state)
        state.optimizer["0/step"] += 1
        state.history.append(state.history[0])

        next_save = threading.Thread(target=checkpoints.save, args=(after(2),))
        next_save.start()
        next_save.join(0.2)
        assert next_save.is_alive() and not file.is_file()
        slow_store.set()
        next_save.join()
    assert described(Checkpoint.load(file)) == described(after(1))


def test_writes_keep_their_order_and_stop_at_the_first_failure():
    def fail():
        raise Unavailable

    done = []
    with pytest.raises(Unavailable), Background() as background:
        for number in range(50):
            background.do(fail if number == 40 else lambda number=number: done.append(number))
    assert done == list(range(40))
