"""`sanlite export`: ONNX files for a model and the face finder."""

from pathlib import Path

import click

from sanlite.cli.options import finder_option, frame_option, max_faces_option
from sanlite.export.folder import export_folder
from sanlite.export.graphs import OUTPUTS, PRECISIONS, TARGETS


@click.command()
@click.argument("model")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, metavar="DIR")
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    multiple=True,
    help="May be repeated. By default, all that the model has.",
)
@click.option(
    "--output", type=click.Choice(OUTPUTS), default="points", help="heatmaps leaves the decode out."
)
@click.option(
    "--target",
    type=click.Choice(TARGETS),
    default="onnxruntime",
    help="tensorrt: symmetric int8, and no shape that depends on the data. portable: int8 for OpenVINO.",
)
@click.option(
    "--calibration",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="PHOTOS",
    help="Measure the int8 ranges anew, on the faces in this folder.",
)
@finder_option
@frame_option
@max_faces_option
def command(
    model: str,
    out: Path,
    precision: tuple[str, ...],
    output: str,
    target: str,
    calibration: Path | None,
    finder: str | None,
    frame: tuple[int, int] | None,
    max_faces: int | None,
) -> None:
    """Write MODEL as ONNX files, for use from any language.

    MODEL is a shipped model, a bundle's folder, or a checkpoint of the original SAN. pipeline.*.onnx goes
    from an image to its faces' points. The other files are its networks, and export.json describes them all.
    """
    paths = export_folder(model, out, precision, output, target, calibration, finder, frame, max_faces)
    for path in paths:
        click.echo(path)
    best_first = ("fp16", "fp32", "int8") if target == "tensorrt" else ("fp32", "int8", "fp16")
    if whole := [path for name in best_first if (path := out / f"pipeline.{name}.onnx") in paths]:
        click.echo(f"To go from an image to its faces' points, you need only {whole[0]}", err=True)
    elif out / f"landmarks.{(precision or PRECISIONS)[0]}.onnx" in paths:
        click.echo("For one file that goes from a frame to its faces' points, add --frame 1280x720", err=True)
