"""The heatmaps that a trial keeps for the report, and how one is drawn. Imports no deep-learning library."""

from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
from PIL import Image

_OPACITY = 0.7  # where the heat is greatest


@dataclass(frozen=True)
class Heatmap:
    image: int  # its position among the trial's test images
    mistake: bool  # otherwise an example that every trial of the fold shows
    truth: str
    answer: str
    branch: str  # "" for a network's only map
    heat: np.ndarray  # (rows, columns) from 0 to 1, to be stretched over the image


def to_table(maps: list[Heatmap]) -> pa.Table:
    rows = [asdict(one) | {"heat": np.rint(one.heat * 255).astype(np.uint8).tobytes()} for one in maps]
    return pa.Table.from_pylist(rows).append_column("columns", pa.array(one.heat.shape[1] for one in maps))


def from_table(table: pa.Table) -> list[Heatmap]:
    rows, widths = table.drop_columns("columns").to_pylist(), table["columns"].to_pylist()
    return [
        Heatmap(**row | {"heat": np.frombuffer(row["heat"], np.uint8).reshape(-1, width) / 255})
        for row, width in zip(rows, widths, strict=True)
    ]


def overlay(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """Over a grey copy, so that a leaf's own colours cannot be taken for heat."""
    import cv2

    stretched = cv2.resize(heat.astype(np.float32), image.size, interpolation=cv2.INTER_LINEAR)
    colours = cv2.applyColorMap((stretched * 235).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    opacity = _OPACITY * (0.4 + 0.6 * stretched[..., None])
    grey = np.asarray(image.convert("L"))[..., None]
    return Image.fromarray((grey * (1 - opacity) + colours * opacity).astype(np.uint8))
