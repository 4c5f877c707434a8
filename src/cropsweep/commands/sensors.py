"""Measuring plants in thermal and fluorescence images."""

from typing import Annotated, Literal

import typer

import cropsweep
from cropsweep.commands.common import print_table


def fluorescence(
    files: Annotated[list[str], typer.Argument(help="F0, Fm, dark, mask or Fv/Fm files, or their folders.")],
    out: Annotated[str, typer.Option(help="The table. Images go beside it.")] = "fluorescence.csv",
    grades: Annotated[str | None, typer.Option(help="Each grade's lowest Fv/Fm: S=0,MR=0.6,R=0.75.")] = None,
    grade_by: Annotated[
        Literal["median", "mean"], typer.Option(help="The statistic that is graded.")
    ] = "median",
    control: Annotated[str | None, typer.Option(help="A pattern in the names of control plants.")] = None,
    interval: Annotated[tuple[float, float], typer.Option(help="Keep pixels with Fv/Fm in here.")] = (0, 1),
    scale: Annotated[tuple[float, float], typer.Option(help="The ends of the colour scale.")] = (0, 0.9),
    size: Annotated[int, typer.Option(help="The side of the square images.")] = 224,
    subtract_dark: Annotated[bool, typer.Option("--subtract-dark", help="Subtract the dark frame.")] = False,
    plant_gap: Annotated[
        int | None, typer.Option(help="Parts this many pixels apart are two plants.")
    ] = None,
    map_unit: Annotated[float, typer.Option(help="The value in ready-made maps that means 1.")] = 1,
) -> None:
    """Measure Fv/Fm per plant, and write images and a table that `run` accepts."""
    measured = cropsweep.fluorescence(
        files,
        out,
        grades=grades,
        grade_by=grade_by,
        control=control,
        interval=interval,
        scale=scale,
        size=size,
        subtract_dark=subtract_dark,
        plant_gap=plant_gap,
        map_unit=map_unit,
    )
    shown = measured.plants[:20]
    print_table(["plant", "median Fv/Fm", "grade"], ([p.plant, p.median, p.grade] for p in shown))
    print(*measured.notes, f"Table of {len(measured.plants):,} plant(s): {measured.table}", sep="\n")


def thermal(
    files: Annotated[list[str], typer.Argument(help="FLIR JPEGs, per-pixel CSVs, float TIFFs, or folders.")],
    out: Annotated[str, typer.Option(help="The table. Plots go beside it.")] = "thermal.csv",
    side: Annotated[
        Literal["auto", "warmer", "cooler"], typer.Option(help="The canopy, against its background.")
    ] = "auto",
    threshold: Annotated[float | None, typer.Option(help="In °C. Default: the histogram's valley.")] = None,
    mask: Annotated[str | None, typer.Option(help="An image of the canopy, or a folder of them.")] = None,
    bins: Annotated[str | None, typer.Option(help="Edges in °C. Default: 20,23,26,29,32,35.")] = None,
    air_temperature: Annotated[float | None, typer.Option(help="In °C.")] = None,
    unit: Annotated[
        Literal["C", "F", "K", "cK"] | None, typer.Option(help="Of files that state none. cK is 0.01 K.")
    ] = None,
    plots: Annotated[int, typer.Option(min=0, help="How many images get plots.")] = 6,
) -> None:
    """Separate the canopy in thermal images, and write a table of its temperatures."""
    measured = cropsweep.thermal(
        files,
        out,
        side=side,
        threshold=threshold,
        mask=mask,
        bins=bins,
        air_temperature=air_temperature,
        unit=unit,
        plots=plots,
    )
    columns = ["image", "method", "threshold", "canopy_side", "canopy_share", "mean", "min", "max"]
    print_table(columns, ([row[column] for column in columns] for row in measured.rows[:20]))
    print(*measured.notes, f"Table of {len(measured.rows):,} image(s): {measured.table}", sep="\n")
    if plots:
        print(f"Plots: {measured.plots}")
