"""Our mask-rcnn against torchvision's stock Mask R-CNN, on this machine's best device.

    python benchmarks/segmentation.py SOURCE [key=value ...] [--steps N] [--epochs N | --minutes N]

Both start from the same pretrained ResNet-18 and see the same augmented batches, with AdamW and the
same schedule. They take turns for --steps steps each, which gives images/s. Each is then trained afresh
for --minutes (0 skips this) or --epochs, and one scorer gives its last weights' validation scores.

Ours has lighter heads, unless model.stock=true. Stock trains in fp32, and where ours uses half precision,
stock is timed in that too.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
from rows import Row
from torchvision.models import resnet18
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import FrozenBatchNorm2d
from trials import plan

from cropsweep.datasets.batches import epoch_order
from cropsweep.datasets.pack import Pack
from cropsweep.models import registry
from cropsweep.models.freezing import train_mode
from cropsweep.models.placement import placed
from cropsweep.models.weights import weights_file
from cropsweep.studies.plan import TrialOrder
from cropsweep.tasks.table import build_task
from cropsweep.tasks.task import Examples
from cropsweep.training.device import Hardware, best_device
from cropsweep.training.optimizers import make_optimizer, rate_factor
from cropsweep.training.winograd import use_winograd

STEPS, MINUTES = 3, 0.75
STOCK_LR = 2e-4  # lower than ours: its norms are frozen
SCHEDULE_STEPS = 1000  # the schedule follows the share done, which may be a share of the time


class Stock(torch.nn.Module):
    """torchvision's defaults throughout, except that images keep their size."""

    def __init__(self, settings):
        super().__init__()
        body, size = resnet18(norm_layer=FrozenBatchNorm2d), settings.preprocessing.image_size
        body.load_state_dict(safetensors.torch.load_file(weights_file(settings.weights)))
        self.network = MaskRCNN(
            _resnet_fpn_extractor(body, trainable_layers=3),
            len(settings.classes) + 1,
            min_size=min(size),
            max_size=max(size),
            image_mean=[0, 0, 0],  # they arrive normalised
            image_std=[1, 1, 1],
        )
        # The scorer takes masks as grids over their boxes, so the last step, pasting them, is left out.
        self.network.transform.postprocess = lambda found, *_: found

    def forward(self, images, objects=None):
        images = list(images.contiguous())
        if objects is None:
            return [
                one | {"labels": one["labels"] - 1, "masks": one["masks"][:, 0]}
                for one in self.network(images)
            ]
        return self.network(images, [one | {"labels": one["labels"] + 1} for one in objects])


def paste_masks(batch) -> float:
    """Stock takes whole-image masks. Gives the seconds spent, which a loader of its own would not need."""
    started, size = time.perf_counter(), batch.inputs.shape[-2:]
    for one in batch.objects:
        one["masks"] = paste_masks_in_image(one["masks"][:, None], one["boxes"], size)[:, 0] >= 0.5
    return time.perf_counter() - started


class Contender:
    def __init__(self, order: TrialOrder, device: torch.device, precision: str, stock_lr: float | None):
        settings, self._order = order.settings, order
        examples = Examples(
            settings, Pack(order.pack.path), order.labels, order.sizes, order.train_rows, device
        )
        self._task, self._lr = build_task(examples), stock_lr or settings.train.lr
        self._hardware = Hardware.choose(device, precision)
        torch.manual_seed(settings.seed)
        if stock_lr:
            self._model = Stock(settings).to(device)
            self._optimizer = torch.optim.AdamW([p for p in self._model.parameters() if p.requires_grad])
        else:
            self._model = registry.build_for(settings, load_weights=True)
            if self._hardware.winograd:
                use_winograd(self._model)
            self._task.prepare(placed(self._model, device))
            self._optimizer = make_optimizer(self._model, settings.train, self._lr)
        train_mode(self._model)
        self._scaler, self._batches = self._hardware.gradient_scaler(), self._endless_batches()
        self.images, self.seconds = 0, 0.0

    def step(self, share_done: float) -> None:
        started, batch = time.perf_counter(), next(self._batches)
        is_stock = isinstance(self._model, Stock)
        started += paste_masks(batch) if is_stock else 0
        # Our setting would make cuDNN time its kernels for each new size of stock's mask batch.
        torch.backends.cudnn.benchmark = not is_stock
        factor = rate_factor("cosine", int(share_done * SCHEDULE_STEPS), SCHEDULE_STEPS)
        for group in self._optimizer.param_groups:
            group["lr"] = self._lr * factor
        with self._hardware.autocast():
            loss = sum(self._task.losses(self._model, batch).values())
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        loss.item()  # waits for the device
        self.images += len(batch.inputs)
        self.seconds += time.perf_counter() - started

    @torch.no_grad()
    def validation_scores(self) -> dict[str, float]:
        rows, task = self._order.val_rows, self._task
        batches = task.batches.plain(np.array_split(rows, -(-len(rows) // 4)))
        return task.score(
            [one for batch in batches for one in task.predict(self._model.eval(), batch)], rows
        )[1]

    def _endless_batches(self):
        settings, batches = self._order.settings, self._task.batches
        for epoch in itertools.count(1):
            order = epoch_order(len(batches.train_rows), settings.train.batch_size, settings.seed, epoch, 1)
            yield from batches.augmented(order, epoch)


def speeds(contenders: list[Contender], steps: int) -> list[float]:
    for contender in contenders:
        contender.step(0)
        contender.images, contender.seconds = 0, 0.0
    # They take turns, so that both meet the same state of the machine.
    for _, contender in itertools.product(range(steps), contenders):
        contender.step(0)
    return [contender.images / contender.seconds for contender in contenders]


def accuracy(contender: Contender, images: float | None, minutes: float) -> str:
    while (done := contender.images / images if images else contender.seconds / 60 / minutes) < 1:
        contender.step(done)
    scores = contender.validation_scores()
    return (
        f"{scores['mask_map50']:.2f} (boxes {scores['map50']:.2f}), "
        f"from {contender.images} images in {contender.seconds:.0f} s"
    )


def measure(
    source: str,
    overrides: Sequence[str] = (),
    steps: int = STEPS,
    minutes: float = MINUTES,
    epochs: float | None = None,
    stock_lr: float = STOCK_LR,
) -> list[Row]:
    """Images/s, and what each has learnt after `epochs`, or else after `minutes`."""
    with tempfile.TemporaryDirectory() as scratch:
        device, order = best_device(), plan(source, ["task=segment", "model=mask-rcnn", *overrides], scratch)
        precision = Hardware.choose(device, order.settings.train.precision).precision
        setups = list(dict.fromkeys([(precision, None), ("fp32", stock_lr), (precision, stock_lr)]))
        ours, *theirs = speeds([Contender(order, device, *setup) for setup in setups], steps)
        height, width = order.settings.preprocessing.image_size
        rows = [
            Row(
                f"Training `mask-rcnn` at {height}×{width}",
                f"{ours:.2f} images/s in {precision}",
                f"torchvision's stock Mask R-CNN: {rate:.2f} images/s in {peer_precision}",
                ours / rate,
            )
            for (peer_precision, _), rate in zip(setups[1:], theirs, strict=True)
        ]
        if epochs or minutes:
            images = epochs and epochs * len(order.train_rows)
            own, peer = (accuracy(Contender(order, device, *setup), images, minutes) for setup in setups[:2])
            work = f"Its validation mask mAP50 after equal {'images' if epochs else 'time'}"
            rows.append(Row(work, own, f"Stock: {peer}", None))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=STEPS)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=float)
    length.add_argument("--minutes", type=float, default=MINUTES)
    parser.add_argument("--stock-lr", type=float, default=STOCK_LR)
    for row in measure(**vars(parser.parse_args())):
        print(f"{row.work}: {row.ours}. {row.peer}." + (f" {row.ratio:.1f}× as fast." if row.ratio else ""))
