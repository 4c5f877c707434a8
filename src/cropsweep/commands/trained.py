"""Using a trained model."""

import re
import sys
from typing import Annotated

import typer

import cropsweep
from cropsweep.commands.common import OutArgument

Variant = Annotated[str | None, typer.Option(help="Default: the best on validation data.")]
Ensemble = Annotated[bool, typer.Option("--ensemble", help="Average the answers of all the variant's seeds.")]
ModelFile = Annotated[str | None, typer.Option(help="The Python file of your own model. It will be run.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that cropsweep did not write.")]


def predict(
    run_folder: OutArgument,
    images: Annotated[
        list[str] | None, typer.Argument(help="Image files, folders, zips, or tables that name images.")
    ] = None,
    variant: Variant = None,
    out: Annotated[str | None, typer.Option(help="A CSV file. Default: standard output.")] = None,
    group: Annotated[
        str | None, typer.Option(help="Sum up by a table's column or a pattern on the path.")
    ] = None,
    image_column: Annotated[str | None, typer.Option(help="A table's column, or a template.")] = None,
    ensemble: Ensemble = False,
    pictures: Annotated[str | None, typer.Option(help="A folder for annotated images, or Grad-CAM.")] = None,
    coco: Annotated[str | None, typer.Option(help="A JSON file for the objects found.")] = None,
    labelme: Annotated[str | None, typer.Option(help="A folder for Labelme files to correct.")] = None,
    thermal: Annotated[str | None, typer.Option(help="For a grader: the photo's thermal image.")] = None,
    air_temperature: Annotated[float | None, typer.Option(help="For a grader, in °C.")] = None,
    model_file: ModelFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply a run's best model to new images."""
    from cropsweep.datasets.phrases import counted, listed

    _start(run_folder)
    written = cropsweep.predict(
        run_folder,
        images or [],
        out,
        variant=variant,
        ensemble=ensemble,
        model_file=model_file,
        group=group,
        image_column=image_column,
        thermal=thermal,
        air_temperature=air_temperature,
        coco=coco,
        labelme=labelme,
        pictures=pictures,
        overwrite=overwrite,
    )
    if written.kept:
        print(f"Kept your own Labelme files or pictures for {listed(written.kept)}.", file=sys.stderr)
    if written.places:
        skipped = f", and skipped {len(written.skipped):,}" if written.skipped else ""
        done = f"Predicted {counted(written.images, 'image')} with '{written.variant}'{skipped}"
        print(f"{done}: {', '.join(written.places)}", file=sys.stdout if out else sys.stderr)


def evaluate(
    run_folder: OutArgument,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE] [key=value]...",
            help="Labelled images, and settings such as data.label=severity. Default: the test images.",
        ),
    ] = None,
    variant: Variant = None,
    out: Annotated[str | None, typer.Option(help="A folder for the scores as CSV files.")] = None,
    ensemble: Ensemble = False,
    test_images: Annotated[
        bool, typer.Option("--test-images", help="SOURCE is the run's dataset, moved: score its test images.")
    ] = False,
    model_file: ModelFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a run's best model on labelled images from elsewhere."""
    settings = list(arguments or [])
    source = settings.pop(0) if settings and not re.match(r"\w+(\.\w+)+=", settings[0]) else None
    _start(run_folder)
    result = cropsweep.evaluate(
        run_folder,
        source,
        settings,
        variant=variant,
        ensemble=ensemble,
        model_file=model_file,
        test_images=test_images,
        out=out,
        overwrite=overwrite,
    )
    print(result)


def export(
    run_folder: OutArgument,
    variant: Variant = None,
    out: Annotated[str | None, typer.Option(help="A folder. Default: OUT/export.")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Add a model a third the size, and score it.")] = False,
    data: Annotated[str | None, typer.Option(help="For --int8: the run's dataset, if it has moved.")] = None,
    model_file: ModelFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a run's best model as ONNX."""
    done = cropsweep.export(
        run_folder, variant, out=out, int8=int8, data=data, model_file=model_file, overwrite=overwrite
    )
    print(f"'{done.variant}': {done.model} ({done.size_mb:.1f} MB), within {done.difference:.1e} of PyTorch.")
    if small := done.int8:
        scores = f"test {small.metric} {small.score:.4f} against {small.float_score:.4f}"
        print(f"int8: {done.int8_model} ({small.size_mb:.1f} MB), {scores}.")
    print(f"Classes and preprocessing: {done.description}")


def _start(run_folder: str) -> None:
    from cropsweep.inference.startup import import_libraries
    from cropsweep.runs import Run

    Run(run_folder).manifest()  # a mistyped folder is refused without the wait for torch
    import_libraries()
