"""`sanlite export`: ONNX files for a model and the face finder."""

from pathlib import Path

import click

from sanlite.cli.options import finder_option
from sanlite.export.folder import export_folder
from sanlite.graphs import OUTPUTS, PRECISIONS, TARGETS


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
    help="tensorrt: symmetric int8, and no shape that depends on the data.",
)
@click.option(
    "--calibration",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="PHOTOS",
    help="Measure the int8 ranges anew, on the faces in this folder.",
)
@finder_option
def command(
    model: str,
    out: Path,
    precision: tuple[str, ...],
    output: str,
    target: str,
    calibration: Path | None,
    finder: str | None,
) -> None:
    """Write MODEL and the face finder as ONNX files, for use from any language.

    MODEL is a shipped model, a bundle's folder, or a checkpoint of the original SAN. export.json lists each
    file's inputs and outputs, and the rule that crops are made by.
    """
    for path in export_folder(model, out, precision, output, target, calibration, finder):
        click.echo(path)
