"""`sanlite bench`: latency and throughput on this machine."""

import json
from itertools import product
from pathlib import Path
from typing import Any

import click

from sanlite.assets import PORTRAIT
from sanlite.backends.machine import hardware, versions
from sanlite.backends.select import BACKENDS, PRECISIONS
from sanlite.cli.options import claim_output, finder_option
from sanlite.detector import Detector
from sanlite.errors import BackendError, InputError
from sanlite.evaluation.latency import measure
from sanlite.evaluation.tables import table
from sanlite.files import atomic
from sanlite.image import read_image


@click.command()
@click.argument("image", type=Path, required=False)
@click.option("--model", default="san", help="A shipped model, a bundle, or what `sanlite build` wrote.")
@click.option("--backend", "backends", type=click.Choice(BACKENDS), multiple=True, default=["auto"])
@click.option("--precision", "precisions", type=click.Choice(PRECISIONS), multiple=True, default=["auto"])
@click.option(
    "--batch", "batches", type=click.IntRange(1, 1024), multiple=True, default=[1], help="Images a call."
)
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="CPU threads for the networks.")
@click.option("--given-boxes", is_flag=True, help="Find the faces once, and time the calls with their boxes.")
@click.option("--seconds", type=click.FloatRange(0, 3600), default=2.0, help="How long to time each row.")
@click.option("--out", type=Path, metavar="FILE", help="Write JSON with hardware and versions; - prints it.")
@click.option("--overwrite", is_flag=True, help="Replace --out if it exists.")
@finder_option
def command(
    image: Path | None,
    model: str,
    backends: tuple[str, ...],
    precisions: tuple[str, ...],
    batches: tuple[int, ...],
    device: str,
    threads: int | None,
    given_boxes: bool,
    seconds: float,
    out: Path | None,
    overwrite: bool,
    finder: str | None,
) -> None:
    """Time whole calls on IMAGE, by default the included portrait, from decoded frame to points.

    Repeat --backend, --precision and --batch to get a row for each combination. One that cannot run is
    named, the rest are timed, and the status is 1.
    """
    image, printed = image or PORTRAIT, out == Path("-")
    frame = read_image(image)
    if out and not printed:
        claim_output(out, overwrite, [image])

    rows, failed = [], False
    for backend, precision in product(backends, precisions):
        try:
            with Detector(model, backend, device, precision, threads, finder=finder) as detector:
                found = detector.predict(frame)
                if not len(found):
                    raise InputError(f"no face found in {image}, so there are no landmarks to time")
                boxes = found.boxes if given_boxes else None
                rows += [measure(detector, frame, batch, boxes, seconds) for batch in batches]
        except BackendError as error:
            click.echo(f"Error: backend {backend}, precision {precision}: {error}", err=True)
            failed = True
    if rows and not printed:
        click.echo(table(map(_flat, rows)))
    if rows and out:
        settings: dict[str, Any] = {"model": model, "threads": threads, "given_boxes": given_boxes}
        settings["finder"] = finder
        settings["image"] = {"name": image.name, "width": frame.shape[1], "height": frame.shape[0]}
        text = json.dumps(
            {**settings, "hardware": hardware(), "versions": versions(), "rows": rows}, indent=1
        )
        if printed:
            click.echo(text)
        else:
            with atomic(out) as temporary:
                temporary.write_text(text + "\n", encoding="utf-8")
    if failed:
        raise SystemExit(1)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    named = {key: row[key] for key in ("backend", "device", "precision", "batch")}
    times = {"median ms": row["median_ms"], "p99 ms": row["p99_ms"], "faces/s": row["faces_per_second"]}
    return {**named, **times, **{f"{stage} ms": ms for stage, ms in row["stages_ms"].items()}}
