"""The peer for classification: a training script on timm's own loader, transforms, optimiser and schedule.

timm's train.py is not in its package. This makes the same library calls, and the options that they share
have its names and defaults. FOLDER holds train/ and val/, each with class folders. Each epoch prints JSON.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from timm.data import create_dataset, create_loader, resolve_data_config
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in {
        "model": "resnet18",
        "epochs": 300,
        "batch-size": 128,
        "opt": "sgd",
        "weight-decay": 2e-5,
        "warmup-epochs": 5,
        "hflip": 0.5,
        "vflip": 0.0,
        "color-jitter": 0.4,
        "smoothing": 0.1,
        "workers": 4,
        "device": "cpu",
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    for name in ("pretrained", "channels-last", "sched-on-updates", "torchcompile", "fused"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--unsaved", action="store_true", help="write no checkpoints")
    parser.add_argument("--pause-after", type=int, help="wait for a line of input after this epoch")
    parser.add_argument("--lr", type=float)
    parser.add_argument("--torchcompile-mode")
    parser.add_argument("--amp-dtype", choices=["bfloat16", "float16"])
    parser.add_argument("--input-size", type=int, nargs=3)
    parser.add_argument("--crop-pct", type=float)
    parser.add_argument("--crop-mode")
    parser.add_argument("--scale", type=float, nargs=2, default=[0.08, 1])
    parser.add_argument("--ratio", type=float, nargs=2, default=[3 / 4, 4 / 3])
    return parser.parse_args()


def main(given: argparse.Namespace) -> None:
    torch.manual_seed(42)
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    device = torch.device(given.device)
    layout = torch.channels_last if given.channels_last else torch.contiguous_format
    half = given.amp_dtype and getattr(torch, given.amp_dtype)
    classes = len(list((given.folder / "train").iterdir()))
    model = timm.create_model(given.model, pretrained=given.pretrained, num_classes=classes)
    model.to(device, memory_format=layout)
    common = resolve_data_config(vars(given), model=model)
    common |= {"batch_size": given.batch_size, "num_workers": given.workers, "device": device}
    common |= {"persistent_workers": given.workers > 0, "pin_memory": device.type == "cuda"}
    varied = {name: getattr(given, name) for name in ("scale", "ratio", "hflip", "vflip", "color_jitter")}
    train = create_loader(create_dataset("", given.folder / "train"), is_training=True, **common, **varied)
    val = create_loader(create_dataset("", given.folder / "val"), **common)

    rate = given.lr or 0.1 * given.batch_size / 256
    fused = {"fused": True} if given.fused else {}
    optimizer = create_optimizer_v2(model, given.opt, rate, given.weight_decay, **fused)
    schedule, _ = create_scheduler_v2(
        optimizer,
        num_epochs=given.epochs,
        warmup_epochs=given.warmup_epochs,
        step_on_epochs=not given.sched_on_updates,
        updates_per_epoch=len(train),
    )
    network, loss = (
        torch.compile(model, mode=given.torchcompile_mode) if given.torchcompile else model,
        LabelSmoothingCrossEntropy(given.smoothing),
    )
    scaler = torch.amp.GradScaler(device.type, enabled=half == torch.float16)
    for epoch in range(given.epochs):
        started, correct = time.perf_counter(), 0
        model.train()
        for step, (images, labels) in enumerate(train, epoch * len(train) + 1):
            with torch.autocast(device.type, half, enabled=bool(half)):
                error = loss(network(images.contiguous(memory_format=layout)), labels)
            scaler.scale(error).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            schedule.step_update(step)
        model.eval()
        for images, labels in val:
            with torch.inference_mode(), torch.autocast(device.type, half, enabled=bool(half)):
                correct += (network(images.contiguous(memory_format=layout)).argmax(1) == labels).sum()
        schedule.step(epoch + 1)
        if not given.unsaved:
            with tempfile.TemporaryFile() as checkpoint:
                torch.save({"weights": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)
        accuracy, seconds = int(correct) / len(val.dataset), time.perf_counter() - started
        line = {"accuracy": accuracy, "images_per_second": len(train) * given.batch_size / seconds}
        print(json.dumps(line | {"seconds": seconds, "ended": time.time()}), flush=True)
        if epoch + 1 == given.pause_after:
            input()


if __name__ == "__main__":
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork")  # by default each loader would import torch again
    main(options())
