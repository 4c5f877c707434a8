import csv
import io
import subprocess
import sys
from importlib.metadata import version

import pytest
import toy
import yaml

from cropsweep.storage import Location


def test_help_imports_no_heavy_library():
    started = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cropsweep", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in started.stderr.splitlines()}
    assert "predict" in started.stdout
    assert not imported & {"torch", "ray", "numpy", "pyarrow", "pydantic"}


def test_it_tells_its_version(command):
    assert command("--version")[:2] == (0, f"cropsweep {version('cropsweep')}\n")


def test_from_a_folder_to_a_report_and_predictions(command, tmp_path):
    source = toy.class_folders(tmp_path / "leaves")
    (source / "a").rename(source / "=1+1")
    (source / "b").rename(source / "锈病 <b>")
    (source / "c/broken.jpg").write_bytes(b"")

    status, printed, _ = command(
        "run", "leaves", "model=test_resnet", "model.pretrained=false", "train.epochs=12"
    )
    out = tmp_path / "runs/leaves"
    assert status == 0
    assert "left out as unusable: c/broken.jpg" in printed
    assert "48×48 images, batch 16, adamw, 12 epochs at lr" in printed
    assert printed.endswith(f"Report: {out / 'report.html'}\n")
    assert "\x1b" not in printed
    assert "c/broken.jpg" in (out / "report.html").read_text(encoding="utf-8")
    assert {"job.yaml", "split.csv", "problems.csv", "audit.html", "tables", "figures"} <= {
        p.name for p in out.iterdir()
    }
    assert "Not running: 1 done." in command("status", out)[1]

    status, printed, complaints = command("predict", out, "leaves")
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert (status, len(rows)) == (0, 42)
    assert list(rows[0]) == ["image", "label", "confidence", "p_=1+1", "p_c", "p_锈病 <b>"]
    assert {row["label"] for row in rows} == {"'=1+1", "c", "锈病 <b>"}
    assert "leaves/c/broken.jpg" in complaints


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "nowhere does not exist"),
        (["run", "nowhere.yaml"], "nowhere.yaml does not exist"),
        (["run", "nowhere", "train.epoch=3"], "Did you mean 'epochs'"),
        (["run", "nowhere", "fast"], "key=value"),
        (["predict", "nowhere", "leaf.jpg"], "holds no run"),
        (["status", "nowhere"], "holds no run"),
        (["report", "nowhere"], "holds no run"),
        (["board", "nowhere"], "holds no run"),
        (["demo", "rize"], "Did you mean 'rice'"),
    ],
)
def test_bad_input_is_a_message_and_status_two(command, arguments, message, tmp_path):
    status, _, complaints = command(*arguments)
    assert status == 2
    assert message in complaints
    assert not list(tmp_path.iterdir())


def test_every_command_works_on_s3(command, s3_bucket, s3_server, tmp_path):
    bucket = Location.of(s3_bucket)
    for image in toy.class_folders(tmp_path / "local").rglob("*.png"):
        (bucket / f"leaves/{image.parent.name}/叶 {image.name}").write_bytes(image.read_bytes())
    (bucket / "job.yaml").write_bytes(yaml.safe_dump(toy.job("leaves")).encode())
    out = bucket / "out"

    assert command("run", bucket / "job.yaml", "--out", out)[0] == 0
    assert "0 to run, 1 already done" in command("run", bucket / "job.yaml", "--out", out)[1]
    assert "1 done" in command("status", out)[1]
    assert command("predict", out, bucket / "leaves/a", "--out", bucket / "new.csv")[0] == 0
    assert len((bucket / "new.csv").read_bytes().splitlines()) == 15
    secret = s3_server["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in (out / entry.path).read_bytes() for entry in out.files())

    status, _, complaints = command("run", bucket / "job.yaml", "--out", f"{s3_bucket}-typo/out")
    assert (status, "bucket" in complaints) == (2, True)


def test_a_command_that_loaded_all_of_torch_ends_quietly():
    code = "import torch._dynamo; from cropsweep.cli import main; main()"
    ended = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, check=True)
    assert ended.stderr == b""
