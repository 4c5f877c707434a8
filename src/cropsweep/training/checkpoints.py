"""Everything needed to continue a trial after an epoch. None of it belongs to one worker."""

from dataclasses import dataclass, field
from typing import Any

import torch

from cropsweep.records import Epoch
from cropsweep.storage import Location
from cropsweep.training.weights import Tensors, load_tensors, save_tensors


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
        """The saved checkpoint, or an empty one for a trial that has not finished an epoch."""
        if not location.is_file():
            return cls()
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
