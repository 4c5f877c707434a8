"""The files in cluster/ and infra/, checked by their own tools as far as that goes without a cloud."""

import json
import os
import re
import shlex
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from cropsweep.cli import app
from cropsweep.job_file import load_job

ROOT = Path(__file__).parents[2]
SECRETS = {"AWS_ACCESS_KEY_ID": "name", "AWS_SECRET_ACCESS_KEY": "secret", "RAY_AUTH_TOKEN": "token"}


def tool(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def autoscaler_file(cloud):
    return yaml.safe_load((ROOT / f"cluster/{cloud}.yaml").read_text())


def kuberay(kind):
    files = (ROOT / "cluster/kuberay").glob("*.yaml")
    return next(d for file in files for d in yaml.safe_load_all(file.read_text()) if d["kind"] == kind)


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_an_autoscaler_file_passes_rays_checks_and_scales_spot_gpus_from_zero(cloud):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(autoscaler_file(cloud))
    validate_config(config)

    head, workers = config["available_node_types"].values()
    assert head["resources"] == {"CPU": 0}
    assert workers["min_workers"] == 0 and workers["resources"]["GPU"]
    assert "spot" in json.dumps(workers["node_config"]).lower()
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert "pip install" not in json.dumps(config)  # Ray's defaults would replace the pinned Ray


def test_the_aws_nodes_are_valid_requests_to_ec2():
    from botocore.session import get_session
    from botocore.validate import validate_parameters

    request = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in autoscaler_file("aws")["available_node_types"].values():
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, request)
        assert node["node_config"]["InstanceType"] in request.members["InstanceType"].enum


def test_the_gcp_nodes_are_valid_instances():
    compute = pytest.importorskip("google.cloud.compute_v1", reason="google-cloud-compute is not installed")
    for node in autoscaler_file("gcp")["available_node_types"].values():
        instance = compute.Instance.from_json(json.dumps(node["node_config"]))  # refuses unknown fields
        assert instance.machine_type and instance.disks[0].boot


def test_the_kuberay_pods_pass_the_kubernetes_schema(tmp_path):
    spec = kuberay("RayCluster")["spec"]
    groups = [spec["headGroupSpec"], *spec["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **g["template"]} for g in groups]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all([*pods, kuberay("ServiceAccount")]))

    result = call(tool("kubernetes-validate"), "--strict", tmp_path / "pods.yaml")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_image_and_kuberay_pin_one_ray():
    pinned = re.search(r'"ray\[[a-z,]+\]==([\d.]+)"', (ROOT / "infra/Dockerfile").read_text())
    assert pinned[1] == kuberay("RayCluster")["spec"]["rayVersion"]


def test_every_file_names_this_releases_image():
    files = [*ROOT.glob("cluster/**/*.yaml"), *ROOT.glob("infra/*.yaml"), ROOT / "docs/cluster.md"]
    tags = {tag for file in files for tag in re.findall(r"cropsweep:(\d[\d.]*)", file.read_text("utf-8"))}
    assert tags == {version("cropsweep")}


def test_the_example_jobs_are_valid_and_use_several_workers():
    _, _, *arguments = shlex.split(kuberay("RayJob")["spec"]["entrypoint"])
    given = get_command(app).commands["run"].make_context("run", arguments).params

    assert load_job(given["job"], given["settings"]).job.resources.workers > 1
    assert load_job(ROOT / "cluster/job.yaml").job.resources.workers > 1


def compose_config(files, variables):
    options = [f"--file={ROOT / 'infra' / file}" for file in files]
    command = [tool("docker-compose"), "--env-file", os.devnull, *options, "config", "--format", "json"]
    return call(*command, env=variables)


@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]])
def test_compose_publishes_three_ports_on_loopback_and_not_the_filer(files):
    result = compose_config(files, SECRETS)
    assert result.returncode == 0, result.stderr

    services = json.loads(result.stdout)["services"].values()
    published = {(port["host_ip"], port["target"]) for one in services for port in one.get("ports", [])}
    assert published == {("127.0.0.1", 8333), ("127.0.0.1", 8265), ("127.0.0.1", 6006)}


@pytest.mark.parametrize("name", SECRETS)
def test_compose_has_no_default_secret(name):
    result = compose_config(["compose.yaml"], {key: v for key, v in SECRETS.items() if key != name})
    assert result.returncode and name in result.stderr


def terraform(*arguments, folder):
    return call(tool("terraform", "tofu"), *arguments, cwd=folder, env={"CHECKPOINT_DISABLE": "1"})


def test_terraform_is_well_formed():
    result = terraform("fmt", "-check", "-diff", folder=ROOT / "infra/terraform")
    assert result.returncode == 0, result.stdout + result.stderr


def test_terraform_is_valid_for_the_aws_provider(tmp_path):
    if not (plugins := os.environ.get("CROPSWEEP_TEST_TERRAFORM_PLUGINS")):
        pytest.skip("CROPSWEEP_TEST_TERRAFORM_PLUGINS does not name a folder with the AWS provider")
    for file in (ROOT / "infra/terraform").glob("*.tf"):
        shutil.copy(file, tmp_path)
    for arguments in (["init", f"-plugin-dir={plugins}"], ["validate"]):
        result = terraform(*arguments, folder=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
