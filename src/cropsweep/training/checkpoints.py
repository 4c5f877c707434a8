"""Everything needed to continue a trial after an epoch. None of it belongs to one worker."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from pydantic import ValidationError

from cropsweep.models.tensors import Damaged, Tensors, load_tensors, save_tensors, snapshot
from cropsweep.records import Epoch
from cropsweep.storage import Location
from cropsweep.training.background import Background


@dataclass
class Checkpoint:
    history: list[Epoch] = field(default_factory=list)
    best_epoch: int | None = None
    # Weights omit a backbone that has never been trained: building the model gives it back.
    weights: Tensors = field(default_factory=dict)
    best_weights: Tensors = field(default_factory=dict)
    optimizer: Tensors = field(default_factory=dict)
    scaler: dict[str, Any] = field(default_factory=dict)

    def save(self, location: Location) -> None:
        best = {} if self.best_epoch == len(self.history) else self.best_weights
        parts = {"weights": self.weights, "best": best, "optimizer": self.optimizer}
        tensors = {f"{part}/{name}": tensor for part in parts for name, tensor in parts[part].items()}
        history = [epoch.model_dump() for epoch in self.history]
        save_tensors(
            location, tensors, {"history": history, "best_epoch": self.best_epoch, "scaler": self.scaler}
        )

    @classmethod
    def load(cls, location: Location) -> "Checkpoint":
        tensors, header = load_tensors(location)
        parts: dict[str, Tensors] = {"weights": {}, "best": {}, "optimizer": {}}
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            parts[part][name] = tensor
        return cls(
            history=[Epoch.model_validate(epoch) for epoch in header["history"]],
            best_epoch=header["best_epoch"],
            weights=parts["weights"],
            best_weights=parts["best"] or parts["weights"],
            optimizer=parts["optimizer"],
            scaler=header["scaler"],
        )


class Checkpoints:
    """A trial's last two checkpoints, in two files that are overwritten in turn."""

    def __init__(self, file: Location, background: Background | None = None) -> None:
        self._files = [file, file.parent / f"{file.path.stem}-2{file.path.suffix}"]  # the older comes first
        self._background = background or Background()

    def latest(self, say: Callable[[str], None]) -> Checkpoint:
        """The newest that is whole, or an empty one for a trial that has none."""
        newest, damaged = Checkpoint(), []
        for file in [file for file in self._files if file.is_file()]:
            try:
                found = Checkpoint.load(file)
            except (Damaged, ValidationError, KeyError):
                damaged.append(file)
                continue
            if len(found.history) > len(newest.history):
                newest = found
                self._files.sort(key=file.__eq__)
        sequel = (
            f"Resuming after epoch {len(newest.history)}." if newest.history else "Starting the trial again."
        )
        for file in damaged:
            say(f"The checkpoint {file} is damaged. {sequel}")
        return newest

    def save(self, state: Checkpoint) -> None:
        # With one in flight at most, memory is bounded and a kill costs no more than one reported epoch.
        self._background.wait()
        # The weights are copies already, but the next epoch changes the optimiser's tensors in place.
        frozen = replace(state, history=list(state.history), optimizer=snapshot(state.optimizer))
        self._background.do(partial(frozen.save, self._files[0]))
        self._files.reverse()

    def delete(self) -> None:
        for file in self._files:
            file.delete()
        if not (folder := self._files[0].parent).is_remote:
            # What a kill left of one, under our scratch name or the library's.
            for scratch in [*folder.path.glob(".*.part"), *folder.path.glob(".tmp*")]:
                scratch.unlink(missing_ok=True)


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> Tensors:
    return {
        f"{index}/{name}": value
        for index, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
        if value is not None
    }


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, Tensors] = {}
    for key, saved in tensors.items():
        index, name = key.split("/")
        parameter = parameters[int(index)]
        # Fused kernels walk raw memory, so moments must get their parameter's channels-last layout back.
        value = saved.clone() if name == "step" else torch.empty_like(parameter).copy_(saved)
        state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
