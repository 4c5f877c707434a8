import threading

from reporting.made_up_runs import add_search, make_run, variant

from cropsweep.reporting.board import EventMirror
from cropsweep.reporting.classification import ClassReport
from cropsweep.reporting.status import read_status
from cropsweep.reporting.study import read_study
from cropsweep.runs import Run
from cropsweep.s3 import S3Object
from cropsweep.threads import in_parallel


def test_trials_on_s3_are_read_together_and_once(s3_bucket, tmp_path, monkeypatch):
    make_run(tmp_path / "out", [variant("base"), variant("other")], images=24)
    local, remote = Run(tmp_path / "out"), Run(f"{s3_bucket}/out")
    add_search(local, 4)
    local.trial(local.manifest().trials[0].trial).events.write_bytes(b"events")
    names = [entry.path for entry in local.location.files()]
    in_parallel(lambda name: (remote.location / name).upload(local.location.path / name), names)
    asked, ask = [], S3Object._if_there

    def noted(self, attempt):
        if "/trials/" in self._uri:
            asked.append((self._uri, threading.current_thread()))
        return ask(self, attempt)

    def evidence():
        with remote.reading(predictions=True):
            return ClassReport(read_study(remote)).evidence()

    monkeypatch.setattr(S3Object, "_if_there", noted)
    for read in (lambda: read_status(remote), evidence, EventMirror(remote, tmp_path / "board").refresh):
        asked.clear()
        read()
        files, threads = zip(*asked, strict=True)
        assert len(set(files)) == len(files) and threading.current_thread() not in threads
    assert read_status(remote) == read_status(local)
    assert [file.read_bytes() for file in (tmp_path / "board").rglob("events*")] == [b"events"]
