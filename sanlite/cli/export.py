"""`sanlite export`: ONNX files for a model and the face finder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from sanlite.cli.options import finder_option, frame_option, max_faces_option
from sanlite.export.folder import export_folder
from sanlite.export.graphs import OUTPUTS, PRECISIONS, TARGETS


def pipeline_options(command: Callable[..., None]) -> Callable[..., None]:
    """What `pipeline` and `follow` take and give."""
    channels = click.option("--channels", type=click.Choice(["bgr", "nv12"]), help="nv12 needs --frame.")
    choice = click.Choice(["pupils", "gaze", "depth", "expressions"])
    extras = click.option("--with", "extras", type=choice, multiple=True, help="One more output; repeatable.")
    return finder_option(frame_option(max_faces_option(channels(extras(command)))))


@click.command()
@click.argument("model")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True, metavar="DIR")
@click.option(
    "--precision",
    "precisions",
    type=click.Choice(PRECISIONS),
    multiple=True,
    help="May be repeated. By default, all that the model has.",
)
@click.option("--output", type=click.Choice(OUTPUTS), default="points", help="heatmaps skips the decode.")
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
@pipeline_options
def command(model: str, out: Path, target: str, **options: Any) -> None:
    """Write MODEL as ONNX files, for use from any language.

    MODEL is a shipped model, a bundle's folder, or a checkpoint of the original SAN. pipeline.*.onnx goes
    from an image to its faces' points, and follow.*.onnx from a video's frame and the last points to the new.
    The other files are their networks, and export.json describes them all.
    """
    paths = export_folder(model, out, target=target, **{key: one for key, one in options.items() if one})
    for path in paths:
        click.echo(path)
    best_first = ("fp16", "fp32", "int8") if target == "tensorrt" else ("fp32", "int8", "fp16")
    if whole := [path for name in best_first if (path := out / f"pipeline.{name}.onnx") in paths]:
        click.echo(f"To go from an image to its faces' points, you need only {whole[0]}", err=True)
    elif any(out / f"landmarks.{name}.onnx" in paths for name in PRECISIONS):
        click.echo("For one file that goes from a frame to its faces' points, add --frame 1280x720", err=True)
