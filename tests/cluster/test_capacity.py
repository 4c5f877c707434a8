import pytest

from cropsweep import InputError
from cropsweep.cluster.capacity import Capacity, allot
from cropsweep.job import Resources


@pytest.mark.parametrize(
    ("asked", "machine", "cpus", "gpus", "at_once"),
    [
        ({}, Capacity(2, 0), 2, 0, 1),
        ({}, Capacity(16, 0), 4, 0, 4),
        ({"cpus": 1}, Capacity(2, 0), 1, 0, 2),
        ({"workers": 2}, Capacity(2, 0), 1, 0, 1),
        ({}, Capacity(16, 2), 4, 1, 2),
        ({"gpus": 0.25}, Capacity(16, 2), 2, 0.25, 8),
        ({"workers": 2}, Capacity(16, 4), 4, 1, 2),
        ({"gpus": 0}, Capacity(8, 1), 4, 0, 2),
        ({}, Capacity(8, 0, mps=True), 8, 0, 1),
    ],
)
def test_trials_fill_the_machine(asked, machine, cpus, gpus, at_once):
    allotment = allot(Resources(**asked), machine)
    assert (allotment.cpus, allotment.gpus, allotment.trials_at_once) == (cpus, gpus, at_once)


@pytest.mark.parametrize("asked", [{"gpus": 1, "workers": 2}, {"cpus": 9}, {"gpus": 0.5, "workers": 2}])
def test_what_could_never_be_scheduled_is_refused(asked):
    with pytest.raises(InputError, match=r"resources\."):
        allot(Resources(**asked), Capacity(8, 1))
