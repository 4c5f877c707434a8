"""The real command, with the Ray that it starts for itself."""

import ipaddress
import os
import signal
import subprocess
import sys
import uuid

import numpy as np
import psutil
import pytest
import toy
import yaml
from sklearn.metrics import f1_score, log_loss
from waiting import wait_until

import cropsweep
from cropsweep.runs import Run

pytestmark = pytest.mark.ray

# Python processes log every address that they look up or connect to, and refuse any but loopback.
SPY = """
import os, sys
def spy(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = args[1] if event == "socket.connect" else args
        if isinstance(address, tuple):
            with open(os.environ["SPY_LOG"], "a") as log:
                print(address[0], file=log)
            if address[0] not in ("127.0.0.1", "localhost", "::1"):
                raise OSError("not loopback")
sys.addaudithook(spy)
"""


class Command:
    def __init__(self, folder, job):
        self.folder, self.mark, self.out = folder, uuid.uuid4().hex, Run(folder / "out")
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
        (folder / "sitecustomize.py").write_text(SPY)
        (folder / "spy.log").touch()
        self.listened_on, self.tune_workers = set(), set()

    def start(self, *python):
        variables = {
            "PYTHONPATH": str(self.folder),
            "SPY_LOG": str(self.folder / "spy.log"),
            "MARK": self.mark,
            "OMP_NUM_THREADS": "2",  # the cores that a run takes
        }
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, *(python or ["-m", "cropsweep", "run", "job.yaml", "--out", "out"])],
                cwd=self.folder,
                env=os.environ | variables | {"SPT_NOENV": "1"},  # keeps MARK readable in Ray's workers
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        return self

    def processes(self):
        found = psutil.process_iter(["environ", "cmdline"])
        return [process for process in found if (process.info["environ"] or {}).get("MARK") == self.mark]

    def trial_processes(self):
        return [process for process in self.processes() if "ImplicitFunc" in str(process.info["cmdline"])]

    def finish(self):
        """The exit status, once the command and all that it started have gone."""

        def ended():
            ours = {process.pid for process in self.processes()}
            self.tune_workers |= {process.pid for process in self.trial_processes()}
            listening = [c for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in ours]
            self.listened_on |= {connection.laddr.ip.removeprefix("::ffff:") for connection in listening}
            try:
                return self.process.wait(0.5) is not None
            except subprocess.TimeoutExpired:
                return False

        wait_until(ended, "the command", 400)
        wait_until(lambda: not self.processes(), "its processes to end", 10)
        return self.process.returncode

    def output(self):
        return (self.folder / "output").read_text()

    def assert_private(self):
        assert self.listened_on
        assert all(ipaddress.ip_address(address).is_loopback for address in self.listened_on), (
            self.listened_on
        )
        assert set((self.folder / "spy.log").read_text().split()) <= {"127.0.0.1", "localhost", "::1"}


@pytest.fixture
def launch(tmp_path):
    made = []
    yield lambda job: made.append(Command(tmp_path, job)) or made[-1]
    for process in (process for command in made for process in command.processes()):
        process.kill()


def test_a_study_survives_ctrl_c_and_a_killed_worker_quietly_and_privately(launch, tmp_path):
    job = toy.job(
        toy.split_folders(tmp_path / "leaves"), compare={"wild": {"train.optimizer": "sgd", "train.lr": 1e30}}
    )
    job["train"] = job["train"] | {"epochs": 60}
    run = launch(job)
    trial = run.out.trial(cropsweep.plan(job, out=tmp_path / "out", quiet=True).trials[0].settings.name)

    run.start()
    wait_until(lambda: len(trial.history()) >= 3, "three epochs")
    assert cropsweep.status(tmp_path / "out").trials[0].status == "running"
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.finish() == 130
    assert "Traceback" not in run.output()
    assert cropsweep.status(tmp_path / "out").trials[0].status == "interrupted"
    before = trial.history()

    run.start()
    wait_until(lambda: len(trial.history()) >= len(before) + 3, "the resumed trial")
    (worker,) = run.trial_processes()
    worker.kill()
    assert run.finish() == 1, run.output()
    assert "lost its worker (its process was killed)" in run.output()
    assert trial.history()[: len(before)] == before
    assert [epoch.epoch for epoch in trial.history()] == list(range(1, 61))
    assert [row["status"] for row in toy.read_csv(tmp_path / "out/results.csv")] == ["done", "failed"]
    assert not {"raylet", "Trial", "INFO", "WARNING", "Traceback"} & set(
        run.output().replace("(", " ").replace(")", " ").split()
    )
    run.assert_private()

    undisturbed = cropsweep.run(job | {"compare": {}}, out=tmp_path / "alone", quiet=True).rows[0]["trial"]
    np.testing.assert_allclose(
        trial.predictions().probabilities,
        Run(tmp_path / "alone").trial(undisturbed).predictions().probabilities,
        atol=1e-3,
    )


def test_workers_that_were_started_early_leave_when_the_data_is_refused(launch, tmp_path):
    run = launch(toy.job(toy.class_folders(tmp_path / "leaves", classes="a"), repeat={"seeds": 2})).start()
    assert run.finish() == 2
    assert "needs at least two" in run.output() and "Traceback" not in run.output()
    run.assert_private()


def test_a_search_prunes_on_reused_workers_side_by_side(launch, tmp_path):
    job = toy.job(
        toy.split_folders(tmp_path / "leaves", train=16),
        search={"trials": 8, "space": {"train.lr": {"log": [1e-6, 1e-2]}}},
        resources={"cpus": 1, "gpus": 0},
    )
    # As in a notebook: Ray is imported already, and a second call extends the search.
    calls = "[cropsweep.run('job.yaml', {'search.trials': n}, out='out') for n in (3, 8)]"
    run = launch(job).start("-c", f"import ray, cropsweep; {calls}")
    assert run.finish() == 0, run.output()
    run.assert_private()
    manifest = run.out.manifest()
    ledger = run.out.ledger(manifest.searches[0].ledger)
    assert len({suggestion.trial for suggestion in ledger.suggestions}) == 8
    assert {suggestion.status for suggestion in ledger.suggestions} == {"done", "pruned"}
    final = run.out.trial(manifest.trials[0].trial)
    assert final.settings().train.lr == ledger.suggestions[ledger.winner].values["train.lr"]
    assert final.result().status == "done"
    assert 1 <= len(run.tune_workers) <= 2 * 2  # cores and calls


def test_two_workers_count_every_image_once_and_train_the_weights_that_one_does(launch, tmp_path):
    # Every batch, the shorter last one too, is shared unevenly; 21 images to validate and to test.
    source = toy.split_folders(tmp_path / "leaves", train=9, val=7, test=7)
    stages = [{"epochs": 1, "unfreeze": 0}, {"epochs": 2}]
    train = {"stages": stages, "image_size": 32, "batch_size": 7, "optimizer": "sgd", "lr": 0.01}
    train |= {"class_weights": "balanced", "precision": "fp32"}
    plain = {"model": {"name": "test_convnext", "pretrained": False}}  # it has no batch norm
    job = toy.job(source, train=train, compare={"plain": plain}, resources={"workers": 2, "gpus": 0})
    run = launch(job).start()
    assert run.finish() == 0, run.output()
    run.assert_private()

    assert [row["split"] for row in toy.read_csv(tmp_path / "out/split.csv")].count("train") % 7 in (3, 5)
    trial = run.out.trial(run.out.manifest().trials[0].trial)
    best = trial.history()[trial.result().best_epoch - 1]
    alone = cropsweep.load(tmp_path / "out", "base").predict(source / "val")
    truth, predicted = [found.image.split("/")[-2] for found in alone], [found.label for found in alone]
    # Predictions are calibrated after training, and the epoch's loss was not.
    raw = np.array([[found.probabilities[name] for name in "abc"] for found in alone], dtype=float)
    raw **= trial.result().calibration.temperature
    loss = log_loss(truth, raw / raw.sum(axis=1, keepdims=True))
    assert len(alone) == 21
    assert best.val["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))
    assert best.val_loss == pytest.approx(loss, rel=1e-4)
    assert len(set(trial.predictions().images)) == len(trial.predictions().images) == 21

    cropsweep.run(toy.job(source, train=train, **plain), out=tmp_path / "one", quiet=True)
    two = cropsweep.load(tmp_path / "out", "plain").model.state_dict()
    for name, weights in cropsweep.load(tmp_path / "one").model.state_dict().items():
        np.testing.assert_allclose(two[name].cpu(), weights.cpu(), atol=1e-5)
