"""`sanlite predict`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from sanlite.cli.options import detector_options, values_options
from sanlite.jobs.job import run_job
from sanlite.jobs.labeller import Request
from sanlite.jobs.outputs import FORMATS, Output
from sanlite.signals import exit_status


def _indices(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(index) for index in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected numbers such as 36,45, got {text!r}") from None


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=Path)
@click.option("--out", type=Path, help="The labels' file, or a folder for pts. Without it, standard output.")
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="Without it, the suffix of --out chooses: .jsonl, .csv, .json (coco) or .xml (dlib).",
)
@click.option("--draw", type=Path, metavar="FOLDER", help="Also write each image with its landmarks drawn.")
@click.option("--crops", type=Path, metavar="FOLDER", help="Also write each face, aligned, as a PNG.")
@values_options
@click.option("--landmarks", callback=_indices, metavar="I,J,...", help="Only these points, counted from 0.")
@click.option("--overwrite", is_flag=True, help="Replace outputs that exist. Inputs are never replaced.")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Images at a time; one a core if unset."
)
@click.option("--ray", is_flag=True, help="Run on Ray Data: the cluster at RAY_ADDRESS, else this machine.")
@detector_options
def command(
    inputs: tuple[Path, ...],
    out: Path | None,
    format: str | None,
    draw: Path | None,
    crops: Path | None,
    extras: tuple[str, ...],
    field_of_view: float,
    landmarks: list[int] | None,
    overwrite: bool,
    workers: int | None,
    ray: bool,
    settings: dict[str, Any],
) -> None:
    """Find landmarks in image files and folders.

    With --out, a job that is stopped goes on from where it was when the same command runs again.
    Files that cannot be read are named, the rest are done, and the status is 1.
    """
    output = Output(None if out == Path("-") else out, format, overwrite)
    request = Request(settings, landmarks, draw, crops, extras, field_of_view)
    try:
        counts = run_job(inputs, request, output, workers, ray)
    except KeyboardInterrupt as stop:
        with suppress(OSError):  # after SIGHUP, the terminal is gone
            click.echo("Stopped. The same command resumes the job." if output.path else "Stopped.", err=True)
        raise SystemExit(exit_status(stop)) from None
    if output.path and counts.failed < counts.images:
        resumed = f" ({counts.resumed} from an earlier run)" if counts.resumed else ""
        done = counts.images - counts.failed
        click.echo(f"Labelled {done} image{'s' * (done > 1)}{resumed}: {output.path}", err=True)
    if counts.failed < counts.images:
        found = f"Found {counts.faces} face{'s' * (counts.faces != 1)}."
        if counts.faceless:
            found += f" {counts.faceless} image{'s' * (counts.faceless > 1)} had none;"
            found += " if the faces are small, give their size in pixels with --min-face."
        click.echo(found, err=True)
    if counts.failed:
        if counts.images > 1:
            click.echo(f"Error: {counts.failed} of {counts.images} files failed.", err=True)
        raise SystemExit(1)
