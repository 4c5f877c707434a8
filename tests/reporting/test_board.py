import io
import math
import signal
import socket
import subprocess
import sys
import time
import urllib.parse

import numpy as np
import pytest
from PIL import Image
from reporting.boards import fetch, serving
from reporting.made_up_runs import add_search, epoch, make_run, trial_settings, variant

from cropsweep.records import TrialResult
from cropsweep.reporting.board import EventMirror
from cropsweep.studies.events import EventLog
from cropsweep.tasks.pictures import confusion_picture, contact_sheet

CLASSES = ["healthy", "锈病", "<b>"]
SERVE = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
    "from cropsweep.reporting import board; board.REFRESH_SECONDS = 0.2;"
    "board.serve_board(board.Run(sys.argv[1]), int(sys.argv[2]))"
)


def begin(run, trial, scores, lr=0.01):
    hparams = {"model": "resnet18", "train.lr": lr, "seed": 0, "pretrained": True}
    log = EventLog(run.trial(trial), trial_settings(trial, CLASSES), hparams)
    log.start([epoch(number, score) for number, score in enumerate(scores, 1)])
    return log


@pytest.fixture
def run(tmp_path):
    run = make_run(tmp_path / "out", [variant("base"), variant("../wide/net")], CLASSES, seeds=1, images=12)
    add_search(run, 2)
    finished = begin(run, "v0-s0-f0", [math.nan, 0.75])
    finished.epoch(epoch(3, 0.5))
    matrix = np.array([[5, 1, 0], [0, 0, 0], [2, 0, 9]])
    finished.images("confusion/test", 3, confusion_picture(matrix, list("abc")))
    sheet = contact_sheet([np.full((40, 80, 3), 90, np.uint8)] * 3, [("a", "90% b", False)] * 3)
    finished.images("predictions", 3, sheet, "JPEG")
    finished.end(TrialResult(status="done", test={"macro_f1": 0.625}))
    begin(run, "search-0", [0.25], lr=0.5).end(TrialResult(status="pruned"))
    begin(run, "search-1", [])
    return run


def eventually(read, expected):
    deadline = time.monotonic() + 20
    while read() != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    assert read() == expected


def sessions(url):
    """The rows of the HParams tab."""
    statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]
    request = {"allowedStatuses": statuses, "startIndex": 0, "sliceSize": 100}
    groups = fetch(url, "plugin/hparams/session_groups", request).get("sessionGroups", [])
    return {
        g["name"]: g["hparams"] | {m["name"]["tag"]: m["value"] for m in g["metricValues"]} for g in groups
    }


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_board_follows_a_run_under_readable_names_and_stops_on_ctrl_c(run, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with serving("-c", SERVE, run.location, 0) as (process, url):
        eventually(
            lambda: set(sessions(url)), {"base/seed-0", "search/base/trial-01", "search/base/trial-02"}
        )
        eventually(lambda: sessions(url)["base/seed-0"].get("test/macro_f1"), 0.625)
        eventually(lambda: sessions(url)["search/base/trial-01"].get("pruned"), 1)
        assert sessions(url)["base/seed-0"]["best_val/macro_f1"] == 0.75
        assert sessions(url)["search/base/trial-01"]["train.lr"] == 0.5
        for tag in ("confusion/test", "predictions"):
            (image,) = fetch(url, "plugin/images/images", run="base/seed-0", tag=tag)
            content = fetch(
                url, "plugin/images/individualImage", **dict(urllib.parse.parse_qsl(image["query"]))
            )
            assert Image.open(io.BytesIO(content)).width > 200
        key = fetch(url, "plugin/text/text", run="base/seed-0", tag="classes")[0]["text"]
        assert "#2 锈病" in key
        assert "#3 &lt;b&gt;" in key

        def curve():
            points = fetch(url, "plugin/scalars/scalars", run="_wide_net/seed-0", tag="val/macro_f1")
            return [point[1:] for point in points]

        log = begin(run, "v1-s0-f0", [0.25])
        eventually(lambda: "val/macro_f1" in sessions(url).get("_wide_net/seed-0", {}), True)
        log.epoch(epoch(2, 0.5))
        eventually(curve, [[1, 0.25], [2, 0.5]])
        # Resumed from the first epoch's checkpoint: the lost second epoch must not show twice.
        begin(run, "v1-s0-f0", [0.25]).epoch(epoch(2, 0.75))
        eventually(curve, [[1, 0.25], [2, 0.75]])

        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0
        assert "Traceback" not in process.stdout.read()
    assert not list(scratch.glob("cropsweep-board-*"))


def test_plain_tensorboard_reads_the_trials_folder(run):
    arguments = ["--logdir", run.location / "trials", "--host", "127.0.0.1", "--port", 0]
    with serving("-m", "tensorboard.main", *arguments) as (_, url):
        eventually(lambda: set(sessions(url)), {"v0-s0-f0", "search-0", "search-1"})
        eventually(lambda: sessions(url)["v0-s0-f0"].get("test/macro_f1"), 0.625)


def test_a_trial_that_fails_before_it_starts_still_logs_its_settings(run):
    folder = run.trial("v1-s0-f0")
    EventLog(folder, trial_settings(), {"model": "too-large"}).end(TrialResult(status="failed"))
    assert b"too-large" in folder.events.read_bytes()


def test_the_mirror_follows_a_run_on_s3(s3_bucket, tmp_path):
    run = make_run(f"{s3_bucket}/out", [variant("base")], seeds=1, images=12)
    mirror, log = EventMirror(run, tmp_path), begin(run, "v0-s0-f0", [0.5])
    mirror.refresh()
    log.epoch(epoch(2))
    mirror.refresh()
    (copy,) = (tmp_path / "base" / "seed-0").iterdir()
    assert copy.read_bytes() == run.trial("v0-s0-f0").events.read_bytes()


def test_variants_whose_folder_names_collide_stay_apart(tmp_path):
    run = make_run(
        tmp_path / "out", [variant("a/b"), variant("a:b"), variant("..")], seeds=1, folds=2, images=12
    )
    for planned in run.manifest().trials:
        begin(run, planned.trial, [])
    EventMirror(run, tmp_path / "mirror").refresh()
    assert {path.parts[-3] for path in tmp_path.glob("mirror/*/seed-0/fold-2")} == {"a_b", "a_b~2", "~3"}


def test_a_port_in_use_is_explained(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = subprocess.run(
            [sys.executable, "-c", SERVE, str(run.location), port], capture_output=True, timeout=60
        )
    assert f"InputError: Port {port} is in use" in done.stderr.decode()
