"""`sanlite build`: TensorRT engines for a model and the face finder."""

import re
from pathlib import Path
from typing import Any

import click

from sanlite.backends.tensorrt.folder import build_folder
from sanlite.cli.export import pipeline_options
from sanlite.errors import InputError, require
from sanlite.export.graphs import PRECISIONS
from sanlite.model.bundle import open_bundle, open_finder
from sanlite.pipeline.checks import check_model


@click.command()
@click.argument("model")
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR", help="A new folder.")
@click.option("--precision", type=click.Choice(PRECISIONS), default="fp16")
@click.option(
    "--decode",
    type=click.Choice(["kernel", "graph"]),
    default="kernel",
    help="kernel: heatmaps out, for sanlite's CUDA kernel. graph: points out, for use without sanlite.",
)
@click.option("--device", default="auto", help="The GPU to build for: auto, cuda or cuda:N.")
@pipeline_options
def command(
    model: str, out: Path, precision: str, decode: str, device: str, finder: str | None, **options: Any
) -> None:
    """Build TensorRT engines for MODEL and the face finder, into a folder that Detector(DIR) opens.

    With --frame it also makes pipeline.engine and follow.engine, which give a frame's points without sanlite.

    An engine serves only the TensorRT version and the kind of GPU it was built with. TensorRT-RTX also
    builds with no GPU at hand, for any RTX card from Ampere on.
    """
    if not re.fullmatch(r"auto|cuda(:[0-9]+)?", device):
        raise InputError(f"--device is {device!r}; expected auto, cuda or cuda:N")
    index = None if device == "auto" else int(device.partition(":")[2] or 0)
    bundle = check_model(open_bundle(model))
    finder_bundle, extra = open_finder(finder, bundle), []
    if options["frame"]:
        require("onnx", "onnx")
        from sanlite.export.engine import whole_engines

        extra = whole_engines(bundle, finder_bundle, precision, **options)
    elif any(options.values()):
        raise InputError("the pipeline needs --frame too, such as --frame 1280x720")
    for engine in build_folder(bundle, finder_bundle, out, precision, decode, index, extra):
        click.echo(engine)
