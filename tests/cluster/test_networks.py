"""Every built-in network under Ray Train, in one group of two workers."""

import json
import math

import pytest

from cropsweep.cluster.capacity import Allotment
from cropsweep.cluster.embedded import embedded_ray
from cropsweep.models.table import TABLE

pytestmark = pytest.mark.ray

# Only where the full size would cost seconds and repeat the same layers.
SMALLER = {"mlp_ratio": 0.02, "depth": 2, "proposals": 20, "rois": 16, "width": 0.25}


def test_every_network_takes_steps_on_two_workers_and_they_stay_alike(tmp_path):
    def sums(model):
        return [parameter.sum().item() for parameter in model.parameters()]

    def step_through_the_table():
        import torch

        from cropsweep.job import Model
        from cropsweep.models import registry
        from cropsweep.training.device import Hardware
        from cropsweep.training.team import Team

        Hardware.choose(torch.device("cpu"), "fp32")  # as a trial does, which makes large tensors cheaper
        team, moved = Team(), {}
        for name, architecture in TABLE.items():
            options = {key: value for key, value in SMALLER.items() if key in architecture.options}
            torch.manual_seed(team.rank)
            model = registry.build(Model(name=name, pretrained=False, **options), 2, (64, 64), False)
            model.to(memory_format=torch.channels_last)
            network, optimizer = team.synchronised(model.train()), torch.optim.SGD(model.parameters(), 1e-4)
            before = sums(model)
            # A parameter that the first step left out would show only in the second.
            for step in range(2):
                images = torch.randn(2, 3, 64, 64)
                if architecture.kind == "classifier":
                    loss = torch.nn.functional.cross_entropy(network(images), torch.tensor([0, 1]))
                else:
                    # One worker has no object at all, and the other an image without one.
                    objects = [
                        {
                            "boxes": torch.tensor([[8.0, 12, 40, 36]])[:count],
                            "labels": torch.ones(count, dtype=torch.int64),
                            "masks": torch.ones(count, 28, 28),
                        }
                        for count in (int(team.rank == step), 0)
                    ]
                    loss = sum(network(images, objects).values())
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            moved[name] = team.gather([before, sums(model)])
        if team.is_leader:
            (tmp_path / "moved.json").write_text(json.dumps(moved))

    with embedded_ray(cpus=2, gpus=0) as scratch:
        from cropsweep.cluster.train import run_on_workers

        run_on_workers(step_through_the_table, Allotment(2, 1, 0, False, 1), scratch, private=True)

    moved = json.loads((tmp_path / "moved.json").read_text())
    assert list(moved) == list(TABLE)
    for name, (leader, follower) in moved.items():
        assert 0 < math.dist(*leader) < math.inf, name
        assert leader == follower, name
