"""Every verb takes a job for the same task."""

import pytest
import shapes

import cropsweep


@pytest.mark.parametrize(("model", "task"), [("yolov5n", "detect"), ("mask-rcnn", "segment")])
def test_the_audit_names_the_task_that_the_model_implies(model, task, tmp_path):
    job = {"data": {"source": str(shapes.labelme(tmp_path / "outlines"))}, "model": model}
    (trial,) = cropsweep.plan(job, out=tmp_path / "run", quiet=True).trials
    assert cropsweep.audit(job, out=tmp_path / "audit", quiet=True).task == trial.settings.task == task
