import json

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

import cropsweep

onnxruntime = pytest.importorskip("onnxruntime")


def run_exported(folder, images, file="model.onnx"):
    """As a program without cropsweep would, from model.json alone."""
    facts = json.loads((folder / "model.json").read_text())
    steps, (height, width), inputs = facts["preprocessing"], facts["input"]["shape"][2:], []
    for image in images:
        pixels = cv2.imread(str(image))[..., ::-1]
        scale = min(np.divide(steps["fit_size"], pixels.shape[:2]))
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        canvas = np.full((height, width, 3), steps["padding"], np.float32)
        top, left = (height - pixels.shape[0]) // 2, (width - pixels.shape[1]) // 2
        canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        inputs.append(((canvas / 255 - steps["mean"]) / steps["std"]).transpose(2, 0, 1))
    session = onnxruntime.InferenceSession(folder / file)
    return facts, session.run(list(facts["outputs"]), {facts["input"]["name"]: np.float32(inputs)})


def test_a_classifier_and_its_int8_form(trained, command, tmp_path):
    run = trained("classify")
    status, printed, complaints = command("export", run.out, "--int8", "--out", "app")
    assert (status, complaints) == (0, "")
    images, model = [run.data / image for image in run.images("test")], run.load()
    facts, [shares] = run_exported(tmp_path / "app", images)
    expected = [[found.probabilities[name] for name in facts["classes"]] for found in model.predict(images)]
    np.testing.assert_allclose(shares, expected, atol=1e-3)
    assert b"site-packages" not in (tmp_path / "app/model.onnx").read_bytes()

    from sklearn.metrics import f1_score

    [shares] = run_exported(tmp_path / "app", images, "model-int8.onnx")[1]
    truth = [facts["classes"].index(image.parent.name) for image in images]
    [row] = [row for row in run.rows if row["trial"] == facts["trial"]]
    assert facts["int8"]["score"] == pytest.approx(f1_score(truth, shares.argmax(1), average="macro"))
    assert facts["int8"]["float_score"] == pytest.approx(row["macro_f1"])
    assert facts["int8"]["size_mb"] < (tmp_path / "app/model.onnx").stat().st_size / 2e6
    assert f"{facts['int8']['score']:.4f}" in printed

    (tmp_path / "app/model.json").write_text("mine")
    assert command("export", run.out, "--out", "app")[0] == 2


def test_a_regressor_gives_values(trained, tmp_path):
    run = trained("regress")
    cropsweep.export(run.out, out=tmp_path)
    [values] = run_exported(tmp_path, [run.data / "leaf0.png"])[1]
    assert values == pytest.approx([run.load().predict(run.data / "leaf0.png")[0].value], abs=1e-3)


def test_a_detector_gives_predicts_boxes_after_the_steps_it_describes(trained, tmp_path):
    run = trained("row-anchor")
    exported = cropsweep.export(run.out, out=tmp_path, int8=True)
    assert exported.int8.float_score == pytest.approx(run.rows[0]["map50"])
    assert 0 < exported.int8.score == pytest.approx(exported.int8.float_score, abs=0.3)
    images = [run.data / f"{number}.png" for number in range(1, 4)]
    facts, outputs = run_exported(tmp_path, images)
    after, predictions = facts["postprocessing"], run.load().predict(images)
    assert any(found.objects for found in predictions)
    for boxes, scores, found in zip(*map(torch.tensor, outputs), predictions, strict=True):
        confidence, labels = scores.max(1)
        kept = batched_nms(boxes, confidence, labels, after["nms_iou"])
        kept = kept[confidence[kept] >= after["threshold"]]
        assert [facts["classes"][label] for label in labels[kept]] == [one.label for one in found.objects]
        np.testing.assert_allclose(
            boxes[kept].ravel(), np.ravel([one.box for one in found.objects]), atol=0.01
        )


def test_yolov5_agrees_with_pytorch(trained, tmp_path):
    run = trained("yolov5n")
    assert cropsweep.export(run.out, out=tmp_path).difference < 1e-3
    boxes, scores = run_exported(tmp_path, [run.data / "1.png"])[1]
    assert (boxes.shape, scores.shape) == ((1, 378, 4), (1, 378, 2))


def test_a_graph_that_disagrees_is_not_written(trained, tmp_path, monkeypatch):
    from cropsweep.inference.onnx_graph import Session, largest_difference

    call = Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda self, images: call(self, images.flip(1)))
    with pytest.raises(cropsweep.InputError, match="differs from PyTorch"):
        cropsweep.export(trained("regress").out, out=tmp_path)
    assert not list(tmp_path.iterdir())

    boxes, scores = torch.rand(1, 9, 4) * 100, torch.rand(1, 9, 2)
    assert largest_difference((boxes, scores), (boxes.flip(1), scores.flip(1))) == 0
    assert largest_difference((boxes, scores), (boxes.flip(1), scores)) > 0.01
    assert not largest_difference((boxes, scores), (boxes * torch.nan, scores)) <= 1


@pytest.mark.parametrize("name", ["ssd", "mask-rcnn", "grade"])
def test_other_models_get_a_message(trained, name):
    with pytest.raises(cropsweep.InputError, match=r"cannot be exported.*row-anchor and YOLOv5"):
        cropsweep.export(trained(name).out)
