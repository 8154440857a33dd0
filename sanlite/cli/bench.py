"""`sanlite bench`: latency and throughput on this machine."""

import json
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from sanlite.assets import PORTRAIT
from sanlite.backends.machine import hardware, reset_peak_memory, versions
from sanlite.backends.select import BACKENDS, PRECISIONS
from sanlite.cli.options import claim_output, some_detector_options
from sanlite.detector import Detector
from sanlite.errors import BackendError, BundleError, InputError
from sanlite.evaluation.latency import measure
from sanlite.evaluation.tables import table
from sanlite.files import write_file
from sanlite.image import IMAGE_SUFFIXES, read_image
from sanlite.model.bundle import DEFAULT_MODEL
from sanlite.tracking.timing import measure_tracking
from sanlite.tracking.video.capture import quieten_opencv
from sanlite.tracking.video.sources import identify

_COLUMNS = {
    **{key: key for key in ("model", "backend", "device", "precision", "threads", "batch")},
    "median_ms": "median ms",
    "p99_ms": "p99 ms",
    "faces_per_second": "faces/s",
    "tracking_frames_per_second": "tracking frames/s",
    "overall_frames_per_second": "overall frames/s",
    "faces_per_frame": "faces/frame",
    "peak_mb": "peak MB",
}


@click.command()
@click.argument("source", metavar="[IMAGE|VIDEO]", required=False)
@click.option(
    "--model",
    "models",
    multiple=True,
    default=[DEFAULT_MODEL],
    help="A shipped model, a bundle, or what `sanlite build` wrote.",
)
@click.option("--backend", "backends", type=click.Choice(BACKENDS), multiple=True, default=["auto"])
@click.option("--precision", "precisions", type=click.Choice(PRECISIONS), multiple=True, default=["auto"])
@click.option(
    "--batch", "batches", type=click.IntRange(1, 1024), multiple=True, default=[1], help="Images a call."
)
@click.option("--device", "devices", multiple=True, default=["auto"], help="auto, cpu, cuda or cuda:N.")
@click.option(
    "--threads", type=click.IntRange(min=1), multiple=True, metavar="N", help="CPU threads for the networks."
)
@click.option("--given-boxes", is_flag=True, help="Find the faces once, and time the calls with their boxes.")
@click.option("--seconds", type=click.FloatRange(0, 3600), default=2.0, help="How long to time each row.")
@click.option("--out", type=Path, metavar="FILE", help="Write JSON with hardware and versions; - prints it.")
@click.option("--overwrite", is_flag=True, help="Replace --out if it exists.")
@some_detector_options("finder", "min_face", "max_faces", "min_confidence", "any_rotation")
def command(
    source: str | None,
    models: tuple[str, ...],
    backends: tuple[str, ...],
    precisions: tuple[str, ...],
    batches: tuple[int, ...],
    devices: tuple[str, ...],
    threads: tuple[int, ...],
    given_boxes: bool,
    seconds: float,
    out: Path | None,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Time whole calls on an image, by default the included portrait, or tracking on a video or camera.

    Repeat --model, --backend, --device, --precision, --threads and --batch to get a row for each combination.
    One that cannot run is named, the rest are timed, and the status is 1.
    """
    source, printed = source or str(PORTRAIT), out == Path("-")
    frame = _image(source)
    if frame is None and (given_boxes or batches != (1,)):
        raise InputError("--batch and --given-boxes are for images; a video is tracked a frame at a time")
    found = identify(source)
    if out and not printed:
        claim_output(out, overwrite, found.files())
    quieten_opencv()

    rows, failed = [], False
    for model, backend, device, precision, count in product(
        models, backends, devices, precisions, threads or [None]
    ):
        reset_peak_memory()
        timed: dict[str, Any] = {"model": model, "threads": count}
        try:
            with Detector(model, backend, device, precision, count, **settings) as detector:
                if frame is None:
                    rows.append(timed | measure_tracking(detector, source, seconds))
                    continue
                faces = detector.predict(frame)
                if not len(faces):
                    raise InputError(f"no face found in {source}, so there are no landmarks to time")
                boxes = faces.boxes if given_boxes else None
                rows += [timed | measure(detector, frame, batch, boxes, seconds) for batch in batches]
        except (BackendError, BundleError) as error:
            click.echo(f"Error: model {model}, backend {backend}, precision {precision}: {error}", err=True)
            failed = True
    if any(row.get("faces_per_frame") == 0 for row in rows):
        click.echo("No face was seen, so only the search was timed; try more --seconds.", err=True)
    if rows and not printed:
        click.echo(table(map(_flat, rows)))
    if rows and out:
        record = {key: value for key, value in timed.items() if all(row[key] == value for row in rows)}
        record |= {"given_boxes": given_boxes, "finder": None, **settings}
        height, width = (rows[0]["height"], rows[0]["width"]) if frame is None else frame.shape[:2]
        name = Path(found.name).name if found.kind == "file" else found.name
        record["video" if frame is None else "image"] = {"name": name, "width": width, "height": height}
        text = json.dumps({**record, "hardware": hardware(), "versions": versions(), "rows": rows}, indent=1)
        if printed:
            click.echo(text)
        else:
            write_file(out, text + "\n")
    if failed:
        raise SystemExit(1)


def _image(source: str) -> np.ndarray | None:
    """The picture, or None if the source is a video."""
    if identify(source).kind != "file":
        return None
    try:
        return read_image(source)
    except InputError:
        if Path(source).suffix.lower() in IMAGE_SUFFIXES:
            raise
        return None


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    shown = {
        title: "auto" if row[key] is None and key == "threads" else row[key]
        for key, title in _COLUMNS.items()
        if key in row
    }
    return shown | {f"{stage} ms": ms for stage, ms in row.get("stages_ms", {}).items()}
