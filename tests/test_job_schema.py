"""The editors' schema and the job reference both follow the job's own definition."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from cropsweep import job
from cropsweep.job_file import _Loader
from cropsweep.job_schema import job_schema

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs/jobs.md").read_text("utf-8").partition("## Keys")[2].partition("## Derived")[0]
SECTIONS = [
    kind
    for kind in vars(job).values()
    if isinstance(kind, type) and issubclass(kind, job.Section) and kind is not job.Section
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def faults(text):
    validator = jsonschema.Draft202012Validator(job_schema())
    return [error.json_path for error in validator.iter_errors(yaml.load(text, _Loader))]


def test_the_shipped_schema_is_current():
    """After changing the job: cropsweep schema > jobs/job.schema.json"""
    jsonschema.Draft202012Validator.check_schema(job_schema())
    assert json.loads((ROOT / "jobs/job.schema.json").read_text()) == job_schema()


@pytest.mark.parametrize("path", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_job_file_fits_it(path):
    assert faults(path.read_text()) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_every_job_in_the_manual_fits_it(page):
    blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    jobs = [text for text in blocks if set(yaml.safe_load(text)) & set(job.Job.model_fields)]
    assert [faults(text) for text in jobs] == [[]] * len(jobs)


def test_it_marks_mistakes_and_accepts_shorthands():
    assert faults("train: {epoch: 3}") == ["$.train"]
    assert faults("train: {epochs: 0, optimizer: lion}") == ["$.train.epochs", "$.train.optimizer"]
    shorthands = (
        "data: {strata: site, ordered: [1, 2]}\nmodel: net.py:build\ntrain: {augment: off, stages.0.lr: 1}"
    )
    assert faults(shorthands) == []


@pytest.mark.parametrize("section", SECTIONS, ids=lambda kind: kind.__name__)
def test_the_reference_names_every_key(section):
    keys = {field.alias or name for name, field in section.model_fields.items()} - {"sha256"}
    assert {key for key in keys if not re.search(rf"[`{{#] ?(\w+\.)?{key}[`:\s]", REFERENCE)} == set()


def test_the_reference_names_no_other_key_and_states_the_real_defaults():
    sections, checked = {section.__name__.lower(): section for section in SECTIONS}, 0
    for heading, text in (part.split("\n", 1) for part in REFERENCE.split("\n### ")[1:]):
        for keys, stated in re.findall(r"^\| (`.*?`) \| (.*?) \|", text, re.MULTILINE):
            for key in re.findall(r"`(\w+)`", keys):
                default = sections[heading.split(".")[-1]].model_fields[key].default
                if re.fullmatch(r"[\d.]+|`[^`]+`", stated):
                    assert yaml.safe_load(stated.strip("`")) == default, key
                    checked += 1
    assert checked > 20
