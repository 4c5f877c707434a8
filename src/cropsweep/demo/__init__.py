"""Demos that need no data: synthetic images, and the repository's job files scaled down to suit them."""

from __future__ import annotations

import tempfile
from importlib import import_module
from pathlib import Path

from cropsweep.errors import InputError, suggest

# Each is a module here, with `draw(folder)`, `SOURCE` and `OVERRIDES`, and a file in jobs/.
NAMES = ("leaves", "mungbean", "rice", "grape", "tomato")


def prepare(name: str, folder: Path) -> tuple[Path, list[str]]:
    """Draw a demo's images under `folder`, unless they are there. Return its job file and overrides."""
    if name not in NAMES:
        raise InputError(f"There is no demo called '{name}'. {suggest(name, NAMES)}")
    demo = import_module(f"{__name__}.{name}")
    images = folder.absolute() / f"synthetic-{name}"
    if not images.is_dir():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # The folder appears whole, so an interrupted drawing is never reused.
            with tempfile.TemporaryDirectory(dir=folder, prefix=".drawing-") as scratch:
                draft = Path(scratch, images.name)
                draft.mkdir()
                demo.draw(draft)
                draft.rename(images)
        except OSError as error:
            raise InputError(
                f"{images} cannot be written: {error.strerror}. Choose another folder."
            ) from error
    return job_file(name), [f"data.source={images / demo.SOURCE}", "data.synthetic=true", *demo.OVERRIDES]


def job_file(name: str) -> Path:
    """A wheel carries jobs/ and datasets/ in this package; a checkout has them at its root."""
    package = Path(__file__).parent
    root = package if (package / "jobs").is_dir() else package.parents[2]
    return root / "jobs" / f"{name}.yaml"
