import threading

from reporting.made_up_runs import add_search, blank_charts, make_run, variant

from cropsweep.reporting import exhibits
from cropsweep.reporting.board import EventMirror
from cropsweep.reporting.report import write_report
from cropsweep.reporting.status import read_status
from cropsweep.runs import Run
from cropsweep.s3 import S3Object
from cropsweep.selection import best_trial
from cropsweep.threads import in_parallel


def test_trials_on_s3_are_read_together_and_once(s3_bucket, tmp_path, monkeypatch):
    make_run(tmp_path / "out", [variant("base"), variant("other")], images=24, strata=["site"])
    local, remote = Run(tmp_path / "out"), Run(f"{s3_bucket}/out")
    ledger = add_search(local, 4)
    ledger.suggestions[0] = ended = ledger.suggestions[0].model_copy(
        update={"status": "pruned", "curve": [0.5, 0.6], "epochs_done": 2, "epochs": 6}
    )
    local.write_ledger(ledger)
    local.trial(local.manifest().trials[0].trial).events.write_bytes(b"events")
    names = [entry.path for entry in local.location.files()]
    in_parallel(lambda name: (remote.location / name).upload(local.location.path / name), names)
    asked, ask = [], S3Object._if_there

    def noted(self, attempt):
        asked.append((self._key, threading.current_thread()))
        return ask(self, attempt)

    def files_read(read):
        asked.clear()
        read(remote)
        files = [file for file, _ in asked]
        assert len(set(files)) == len(files)
        assert not [
            file for file, thread in asked if "/trials/" in file and thread is threading.main_thread()
        ]
        return files

    monkeypatch.setattr(S3Object, "_if_there", noted)
    monkeypatch.setattr(exhibits, "draw_charts", blank_charts)
    opened = {file.split("/")[2] for file in files_read(read_status) if "/trials/search" in file}
    assert opened == {"search-1", "search-2", "search-3"}
    shown = read_status(local).trials[0]
    assert (shown.trial, shown.status, shown.epochs_done, shown.val) == (ended.trial, "pruned", 2, 0.6)
    assert not [
        file for read in (write_report, best_trial) for file in files_read(read) if "/trials/search" in file
    ]
    files_read(lambda run: EventMirror(run, tmp_path / "board").refresh())
    assert read_status(remote) == read_status(local)
    assert [file.read_bytes() for file in (tmp_path / "board").rglob("events*")] == [b"events"]
