"""The dispatcher with a real study. The test plays the crews."""

from contextlib import ExitStack

import pytest
import torch
import toy

from cropsweep import InputError
from cropsweep.claims import claimed
from cropsweep.cluster import dispatch
from cropsweep.cluster.capacity import Allotment
from cropsweep.errors import ClaimLost, Unavailable
from cropsweep.job_file import load_job
from cropsweep.records import Epoch
from cropsweep.runs import Run
from cropsweep.studies.plan import Planner
from cropsweep.studies.study import Study
from cropsweep.studies.trial import carry_out
from cropsweep.studies.watcher import Watcher

SEARCH = {"trials": 5, "space": {"train.lr": {"log": [1e-4, 1e-2]}}}


class Crews:
    def __init__(self, study, at_once, hired):
        self.study, self.hired, self.answers = study, [], {}
        allotment = Allotment(workers=1, cpus=1, gpus=0, mps=False, trials_at_once=at_once)
        self.dispatcher = dispatch.Dispatcher(
            study, allotment, lambda order: order, self.hired.append, self.answers.__setitem__, hired
        )
        self.dispatcher.assign()

    def tell(self, kind, crew, content=None):
        """The answer, or "none" if there is none yet."""
        self.dispatcher.hear(kind, crew, content)
        self.dispatcher.assign()
        return self.answers.pop(crew, "none")

    def next(self, crew):
        return self.tell("next", crew, "cpu")

    def train(self, order):
        carry_out(order, self.study, torch.device("cpu"))


@pytest.fixture
def crews(tmp_path):
    def crews(at_once=1, hired=0, **sections):
        job = load_job(toy.job(toy.split_folders(tmp_path / "leaves"), **sections), ())
        stack.enter_context(claimed(out := Run(tmp_path / "out")))
        study = Study(Planner(job, "cpu", Watcher().progress), out, Watcher())
        study.start()
        return Crews(study, at_once, hired)

    with ExitStack() as stack:
        yield crews


def history(*scores):
    return [
        Epoch(epoch=n, stage=1, lr=1, train_loss=1, val_loss=1, val={"macro_f1": score}, seconds=1)
        for n, score in enumerate(scores, 1)
    ]


def test_a_search_shows_its_whole_demand_but_suggests_only_for_crews_that_came(crews):
    run = crews(at_once=4, search=SEARCH)
    (search,) = run.study.searches.values()
    assert (len(run.hired), len(search.suggestions)) == (4, 1)
    # One node comes, and the other three never do.
    while order := run.next(0):
        assert [suggestion.status for suggestion in search.suggestions].count("running") <= 1
        run.train(order)
    run.tell("gone", 0)
    assert run.dispatcher.is_done
    assert (len(run.hired), len(search.suggestions), run.study.failures) == (4, 5, {})


def test_crews_that_were_hired_early_are_not_hired_again(crews):
    run = crews(at_once=3, hired=2, repeat={"seeds": 3})
    assert run.hired == [2]
    assert len({run.next(crew).settings.name for crew in range(3)}) == 3


def test_an_idle_crew_leaves_and_is_not_replaced(crews, monkeypatch):
    run = crews(at_once=4, repeat={"seeds": 2})
    first, _ = run.next(0), run.next(1)
    run.train(first)
    assert run.next(0) == "none"
    monkeypatch.setattr(dispatch, "LINGER_SECONDS", -1)
    run.dispatcher.assign()
    assert run.answers == {0: None}
    run.tell("gone", 0)
    assert run.hired == [0, 1]
    assert not run.dispatcher.is_done


def test_a_trial_may_lose_any_number_of_workers_while_it_gains_epochs(crews):
    run = crews()
    for crew in range(6):
        name = run.next(crew).settings.name
        assert run.tell("epoch", crew, history(*[0.5] * (crew + 1))) is True
        run.tell("gone", crew, "The actor's node has died")
        assert run.tell("epoch", crew, history(0.5)) == "none"  # it was only cut off, and gets no further
    for crew in (6, 7):
        assert run.next(crew).settings.name == name
        run.tell("epoch", crew, history(*[0.5] * 6))
        run.tell("gone", crew, "Task was killed due to the node running low on memory.\nMemory on the node")
    assert run.dispatcher.is_done
    assert "low on memory" in run.study.failures[name]
    assert "Lower train.batch_size" in run.study.failures[name]


def test_a_resumed_trial_hears_the_verdicts_that_it_heard_before(crews):
    run = crews(at_once=2, search=SEARCH, train=toy.QUICK["train"] | {"epochs": 18})  # the first rung is at 2
    run.next(0), run.next(1)
    assert run.tell("epoch", 0, history(0.9, 0.9)) is True
    assert run.tell("epoch", 1, history(0.1, 0.1)) is False
    run.tell("gone", 1, "killed before its checkpoint was stored")
    run.next(2)
    assert run.tell("epoch", 2, history(0.1)) is True
    assert run.tell("epoch", 2, history(0.1, 0.1)) is False


def test_a_long_outage_is_retried_and_a_lost_claim_ends_the_run(crews):
    run = crews()
    name = run.next(0).settings.name
    run.tell("fault", 0, Unavailable("S3 is silent."))
    run.tell("gone", 0, "...")
    assert run.next(1).settings.name == name
    with pytest.raises(ClaimLost):
        run.tell("fault", 1, ClaimLost())


def test_workers_that_cannot_start_end_the_run_with_the_cause(crews):
    run = crews(at_once=2, repeat={"seeds": 2})
    with pytest.raises(InputError, match="No module named 'timm'"):
        for crew in range(10):
            run.tell("gone", crew, "Traceback:\n  ...\nModuleNotFoundError: No module named 'timm'\n")
    assert not run.study.failures
