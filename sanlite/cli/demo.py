"""`sanlite demo`."""

import time
from itertools import count
from pathlib import Path
from typing import Any

import click

from sanlite.analysis.draw import draw
from sanlite.assets import PORTRAIT
from sanlite.cli.options import claim_output, detector_options
from sanlite.detector import Detector
from sanlite.errors import SanliteError
from sanlite.formats.pictures import write_picture
from sanlite.image import read_image


@click.command()
@click.option("--out", type=Path, help="The picture to write. Without it, a new sanlite-demo.jpg here.")
@click.option("--overwrite", is_flag=True, help="Replace --out if it exists.")
@detector_options
def command(out: Path | None, overwrite: bool, settings: dict[str, Any]) -> None:
    """Put landmarks on the included portrait, and write the picture."""
    if out is None:
        names = (Path(f"sanlite-demo-{n}.jpg" if n > 1 else "sanlite-demo.jpg") for n in count(1))
        out = next(name for name in names if not name.exists())
    claim_output(out, overwrite, [PORTRAIT])
    image = read_image(PORTRAIT)
    with Detector(**settings) as detector:
        detector.warmup()
        detector.predict(image)
        start = time.perf_counter()
        faces = detector.predict(image)
        milliseconds = 1000 * (time.perf_counter() - start)
        click.echo(repr(detector))
    if not len(faces):
        raise SanliteError("found no face in the portrait with this model and these settings")
    click.echo(
        f"Found {len(faces)} face{'s' * (len(faces) > 1)} with {faces.points.shape[1]} points "
        f"in {milliseconds:.1f} ms (confidence {faces.confidence[0]:.2f})."
    )
    write_picture(out, draw(image, faces))
    click.echo(f"Wrote {out}. Photo: astronaut Eileen Collins, by NASA, public domain.")
