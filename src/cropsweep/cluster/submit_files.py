"""The folder that goes to the cluster. It starts empty, so nothing that lies beside the job goes with it."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import yaml

from cropsweep.job_file import with_model_paths
from cropsweep.overrides import Tree
from cropsweep.storage import Location

JOB_FILE = "job.yaml"
_PACKAGE = Path(__file__).parent.parent


def add_code(folder: Path) -> None:
    """This very cropsweep, which then comes before any that the nodes have installed."""
    for file in [*_PACKAGE.rglob("[!.]*.py"), *_PACKAGE.glob("reporting/templates/[!.]*")]:
        copy = folder / _PACKAGE.name / file.relative_to(_PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    # So that OUT records this version, and not the nodes'.
    metadata = f"Metadata-Version: 2.1\nName: cropsweep\nVersion: {version('cropsweep')}\n"
    Location.of(folder / f"cropsweep-{version('cropsweep')}.dist-info/METADATA").write_bytes(
        metadata.encode()
    )


def add_models(folder: Path, tree: Tree) -> Tree:
    """Copy the user's model files. Returns the job with their new paths."""
    places: dict[str, str] = {}

    def copy(path: str) -> str:
        if path not in places:
            # The name is part of a trial's, and two files may share it.
            places[path] = f"own-models/{len(places) + 1}/{Location.of(path).name}"
            Location.of(path).download(folder / places[path])
        return places[path]

    return with_model_paths(tree, copy)


def add_job(folder: Path, tree: Tree) -> None:
    # With every value quoted and tagged, text such as "1e3" stays text. JSON first turns paths into text.
    plain = json.loads(json.dumps(tree, default=str))
    (folder / JOB_FILE).write_text(yaml.safe_dump(plain, default_style='"', sort_keys=False))
