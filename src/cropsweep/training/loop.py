"""The one training loop. It knows neither Ray nor the task."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from cropsweep.datasets.batches import Batch, ImageBatches, epoch_order
from cropsweep.job import Stage, Train
from cropsweep.models.classifier import Classifier
from cropsweep.models.freezing import freeze_early, set_trainable, train_mode
from cropsweep.models.tensors import Tensors, snapshot
from cropsweep.records import Epoch
from cropsweep.storage import Location
from cropsweep.tasks.table import higher_is_better
from cropsweep.tasks.task import Batches, Outputs, Task
from cropsweep.training.background import Background
from cropsweep.training.checkpoints import Checkpoint, Checkpoints, optimizer_tensors, restore_optimizer
from cropsweep.training.device import Hardware
from cropsweep.training.feature_cache import FeatureBatches
from cropsweep.training.optimizers import rate_factor
from cropsweep.training.steps import ReplayedSteps, Steps
from cropsweep.training.team import Team
from cropsweep.training.winograd import use_winograd

# On a GPU, an epoch of a small dataset takes less time than its checkpoint.
_FAST_GPU_CHECKPOINT_SECONDS = 30


class Diverged(ArithmeticError):
    def __init__(self, epoch: int) -> None:
        super().__init__(f"Training diverged: values were not finite in epoch {epoch}. Lower train.lr.")


class Observer(Protocol):
    """Hears from the leading worker only."""

    def on_start(self, history: list[Epoch]) -> bool:
        """Called with the epochs of an earlier attempt. False ends the training."""

    def on_step(self, epochs_done: float) -> None: ...

    def on_epoch(self, history: list[Epoch]) -> bool:
        """Called once the epoch's checkpoint, if it has one, is on its way. False ends the training."""


@dataclass(frozen=True)
class Outcome:
    history: list[Epoch]
    best: Epoch
    stopped: bool  # by the observer


@dataclass
class _StageTools:
    number: int
    stage: Stage
    network: nn.Module  # the model, or its head where the backbone's output is cached
    batches: Batches
    steps: Steps


@dataclass
class Loop:
    model: nn.Module  # with a `backbone`, which stages may freeze
    task: Task
    val_rows: np.ndarray
    train: Train
    seed: int
    hardware: Hardware
    observer: Observer
    team: Team = field(default_factory=Team)
    background: Background = field(default_factory=Background)
    say: Callable[[str], None] = logging.getLogger("cropsweep").warning

    def __post_init__(self) -> None:
        self._never_trained = [p for p in self.model.parameters() if not p.requires_grad]
        self._best_outputs: Outputs | None = None
        if self.hardware.winograd:
            use_winograd(self.model)

    def fit(self, checkpoint_file: Location) -> Outcome:
        """Train from the checkpoint, if there is one, and leave the best epoch's weights in the model."""
        self.task.prepare(self.model)
        # The best epoch may come from a stage that saved the head alone.
        starts_frozen = any(stage.unfreeze == 0 for stage in (self.train.stages or [])[:1])
        initial_weights = snapshot(self.model.state_dict()) if starts_frozen else {}
        checkpoints = Checkpoints(checkpoint_file, self.background)
        state = checkpoints.latest(self.say if self.team.is_leader else lambda text: None)
        self.model.load_state_dict(state.weights, strict=False)
        stopped = self._leader_stops(self.observer.on_start, state.history)
        remaining = self._remaining_epochs(state)
        save_after = 0.0
        while not stopped and (tools := next(remaining, None)):
            self._run_epoch(tools, state)
            if self.team.is_leader and time.monotonic() >= save_after:
                is_best = state.best_epoch == len(state.history)
                state.weights = state.best_weights if is_best else self._weights(tools.number)
                state.optimizer = optimizer_tensors(tools.steps.optimizer)
                state.scaler = tools.steps.scaler.state_dict()
                checkpoints.save(state)
                save_after = time.monotonic() + _FAST_GPU_CHECKPOINT_SECONDS * self.hardware.fast_gpu
            stopped = self._leader_stops(self.observer.on_epoch, state.history)
            del tools  # so that a stage's memory is free before the next one starts
        if state.best_epoch is None:
            raise Diverged(len(state.history))
        self.model.load_state_dict(initial_weights | state.best_weights)
        return Outcome(state.history, state.history[state.best_epoch - 1], stopped)

    def predict(self, rows: np.ndarray) -> Outputs:
        """The model's outputs in full precision, as `predict` will give them."""
        return self._infer(partial(self.task.predict, self.model), self.task.batches.plain, rows, False)

    def take_val_outputs(self) -> Outputs:
        """`predict` of the validation rows after `fit`, which may have computed just that already."""
        known, self._best_outputs = self._best_outputs, None
        return known or self.predict(self.val_rows)

    def _leader_stops(self, goes_on: Callable[[list[Epoch]], bool], history: list[Epoch]) -> bool:
        return self.team.gather(self.team.is_leader and not goes_on(history))[0]

    def _remaining_epochs(self, state: Checkpoint) -> Iterator[_StageTools]:
        for number, stage in enumerate(self.train.stages or [], 1):
            tools = None
            while not self._stage_is_over(number, stage, state.history):
                tools = tools or self._start_stage(number, stage, state)
                yield tools

    def _stage_is_over(self, number: int, stage: Stage, history: list[Epoch]) -> bool:
        own = [epoch for epoch in history if epoch.stage == number]
        if not own:
            return False
        since_best = own[-1].epoch - max(own, key=self._standing).epoch
        return len(own) >= stage.epochs or since_best >= (self.train.patience or math.inf)

    def _standing(self, epoch: Epoch) -> tuple[float, float]:
        """Larger is better. A small validation set gives many ties, which its loss decides."""
        score = epoch.val[self.train.metric]
        if not math.isfinite(score):
            return -math.inf, -math.inf
        tie_break = -epoch.val_loss if math.isfinite(epoch.val_loss) else -epoch.train_loss
        return (score if higher_is_better(self.train.metric) else -score), tie_break

    def _start_stage(self, number: int, stage: Stage, state: Checkpoint) -> _StageTools:
        set_trainable(self.model, stage.unfreeze, self.train.unfreeze_from)
        if self.train.quick:
            freeze_early(self.model)
        for parameter in self._never_trained:
            parameter.requires_grad_(False)
        network, batches = self.model, self.task.batches
        if stage.unfreeze == 0 and self.train.views and isinstance(self.model, Classifier):
            assert isinstance(batches, ImageBatches)
            network, batches = self.model.head, self._cached(self.model.backbone, batches)
        # A detector's kernels depend on the batch's objects, and a user's model may do anything.
        replays = self.hardware.fast_gpu and isinstance(self.model, Classifier) and self.team.size == 1
        kind = ReplayedSteps if replays else Steps
        steps = kind(network, self.task, self.train, self.hardware, self.team)
        if state.history and state.history[-1].stage == number:
            restore_optimizer(steps.optimizer, state.optimizer)
            if state.scaler:
                steps.scaler.load_state_dict(state.scaler)
        return _StageTools(number, stage, network, batches, steps)

    def _cached(self, backbone: nn.Module, images: ImageBatches) -> FeatureBatches:
        def features(batch: Batch) -> Outputs:
            return list(backbone(batch.inputs).float().cpu().numpy())

        def encode(load: Callable[[list[np.ndarray]], Iterator[Batch]], items: np.ndarray) -> np.ndarray:
            return np.stack(self._infer(features, load, items))

        return FeatureBatches(images, self.val_rows, self.train.views, encode, self.hardware.device)

    def _run_epoch(self, tools: _StageTools, state: Checkpoint) -> None:
        started, number = time.perf_counter(), len(state.history) + 1
        train_loss = self._train(tools, number, sum(epoch.stage == tools.number for epoch in state.history))
        self.team.adopt_leaders_buffers(tools.network)
        if not torch.nn.utils.get_total_norm(list(tools.network.parameters())).isfinite():
            raise Diverged(number)
        predict = partial(self.task.predict, tools.steps.for_evaluation)
        outputs = self._infer(predict, tools.batches.plain, self.val_rows)
        val_loss, scores = self.task.score(outputs, self.val_rows)
        epoch = Epoch(
            epoch=number,
            stage=tools.number,
            lr=tools.steps.rate,
            train_loss=train_loss,
            val_loss=val_loss,
            val=scores,
            seconds=time.perf_counter() - started,
        )
        state.history.append(epoch)
        if math.isfinite(scores[self.train.metric]) and max(state.history, key=self._standing) is epoch:
            state.best_epoch, state.best_weights = number, self._weights(tools.number)
            exact = self.hardware.precision == "fp32" and tools.network is self.model
            self._best_outputs = outputs if exact else None

    def _weights(self, stage: int) -> Tensors:
        # A backbone that no stage has trained yet is left out; saving it would outlast a cached epoch.
        head_only = all(earlier.unfreeze == 0 for earlier in (self.train.stages or [])[:stage])
        weights = self.model.state_dict().items()
        kept = {k: v for k, v in weights if not (head_only and k.startswith("backbone."))}
        # Few of a fast GPU's best epochs are saved, and moving each to the host would cost a tenth of it.
        return snapshot(kept, self.hardware.device if self.hardware.fast_gpu else "cpu")

    def _train(self, tools: _StageTools, number: int, done_in_stage: int) -> float:
        count, team = len(tools.batches.train_rows), self.team
        order = epoch_order(count, self.train.batch_size or count, self.seed, number, team.size)
        shares = [team.share(positions) for positions in order]
        # Seeding each epoch spares the checkpoint any generator state.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, number, team.rank]).generate_state(1)[0]))
        total = torch.zeros((), device=self.hardware.device)
        for step, batch in enumerate(tools.batches.augmented(shares, number)):
            if step == 0:  # not sooner: caching a view puts the model in evaluation mode
                train_mode(self.model)
            position, steps = done_in_stage * len(order) + step, tools.stage.epochs * len(order)
            rate = (tools.stage.lr or 0) * rate_factor(self.train.schedule, position, steps)
            # Gradients are averaged over workers, so a worker with more of the batch must weigh more.
            weight = len(shares[step]) * team.size / len(order[step])
            total += tools.steps.take(batch, rate, weight) * len(shares[step])
            if team.is_leader:
                self.observer.on_step(number - 1 + (step + 1) / len(order))
        return sum(team.gather(total.item())) / count

    def _infer(
        self,
        compute: Callable[[Any], Outputs],
        load: Callable[[list[np.ndarray]], Iterator[Any]],
        items: np.ndarray,
        autocast: bool = True,
    ) -> Outputs:
        own, size = self.team.share(items), self.train.batch_size or len(items)
        self.model.eval()
        outputs: list[Any] = []
        for batch in load([own[start : start + size] for start in range(0, len(own), size)]):
            with torch.no_grad(), self.hardware.autocast() if autocast else nullcontext():
                outputs.extend(compute(batch))
        return self.team.join(outputs)
