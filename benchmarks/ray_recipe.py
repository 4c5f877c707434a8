"""The peer in search.py: a search built as Ray's guide to tuning Ray Train describes it.

Each Tune trial starts a TorchTrainer, which reads an ImageFolder in fp32 and reports a checkpoint every
epoch. Optuna suggests and ASHA prunes, with cropsweep's rungs. Ray's own defaults reach outside the machine.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import optuna
import ray
import ray.train.torch
import ray.tune
import timm
import torch
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from torchvision import datasets, transforms


def train(config):
    torch.set_num_threads(config["cores"])
    resize = transforms.Resize((config["size"],) * 2)
    finish = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    augment = [
        transforms.RandomHorizontalFlip(),
        transforms.RandomVerticalFlip(),
        transforms.RandomAffine(10, (0.05, 0.05), (0.9, 1.1)),
        transforms.ColorJitter(0.1, 0.1),
    ]

    def loader(part, steps):
        images = datasets.ImageFolder(f"{config['scratch']}/folders/{part}", transforms.Compose(steps))
        batches = torch.utils.data.DataLoader(images, batch_size=16, shuffle=part == "train")
        return ray.train.torch.prepare_data_loader(batches)

    training, validation = loader("train", [resize, *augment, *finish]), loader("val", [resize, *finish])
    classes = len(list(Path(config["scratch"], "folders", "train").iterdir()))
    model = ray.train.torch.prepare_model(timm.create_model("resnet18", pretrained=True, num_classes=classes))
    optimizer = torch.optim.AdamW(model.parameters(), config["lr"], weight_decay=config["weight_decay"])
    steps = config["epochs"] * len(training)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, config["lr"], steps, pct_start=0.15)
    for epoch in range(1, config["epochs"] + 1):
        model.train()
        for images, labels in training:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = torch.cat([model(images).argmax(1) == labels for images, labels in validation])
        with tempfile.TemporaryDirectory() as folder:
            torch.save([model.state_dict(), optimizer.state_dict()], Path(folder, "checkpoint.pt"))
            metrics = {"accuracy": right.float().mean().item(), "epoch": epoch}
            ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder))


def trial(config):
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config=config,
        scaling_config=ray.train.ScalingConfig(num_workers=1, resources_per_worker={"CPU": config["cores"]}),
        run_config=ray.train.RunConfig(
            name=ray.tune.get_context().get_trial_id(),
            storage_path=f"{config['scratch']}/train",
            callbacks=[TuneReportCallback()],
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
        ),
    ).fit()


def main(scratch, trials, epochs, size, space):
    cores = os.cpu_count()
    fixed = {"scratch": scratch, "epochs": int(epochs), "size": int(size), "cores": cores}
    searched = {key.split(".")[1]: ray.tune.loguniform(*v["log"]) for key, v in json.loads(space).items()}
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(num_cpus=cores + 1)  # the extra core is the Tune trial's, which only waits
    results = ray.tune.Tuner(
        trial,
        param_space=fixed | searched,
        tune_config=ray.tune.TuneConfig(
            metric="accuracy",
            mode="max",
            num_samples=int(trials),
            max_concurrent_trials=1,
            search_alg=OptunaSearch(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5)),
            scheduler=ASHAScheduler(
                "epoch", max_t=int(epochs), grace_period=max(1, int(epochs) // 9), reduction_factor=3
            ),
        ),
        run_config=ray.tune.RunConfig(storage_path=f"{scratch}/tune", verbose=0),
    ).fit()
    ray.shutdown()
    scores = [result.metrics_dataframe["accuracy"] for result in results]
    print(f"{sum(map(len, scores))} epochs, best validation accuracy {max(map(max, scores)):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
