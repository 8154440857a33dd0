"""`sanlite doctor`: what is installed, which backends work, and the cure for each that does not."""

import json
import os
import re
from pathlib import Path
from typing import Any

import click
import cv2

import sanlite
from sanlite.assets import PORTRAIT
from sanlite.backends.machine import hardware, versions
from sanlite.cli.options import claim_output, finder_option
from sanlite.evaluation import doctor
from sanlite.evaluation.doctor import REFERENCE, Outcome, attempt_apart, clashes, compare
from sanlite.files import write_file
from sanlite.model.bundle import DEFAULT_MODEL, open_bundle, open_finder, shipped
from sanlite.pipeline.checks import check_model

TIMED_SECONDS = 1.0
_MODEL = "san-tiny" if "san-tiny" in shipped() else DEFAULT_MODEL


@click.command()
@click.option("--model", default=_MODEL, help="A shipped model, a bundle, or what `sanlite build` wrote.")
@click.option("--device", default="cuda", metavar="cuda:N", help="The GPU to try.")
@finder_option
@click.option(
    "--report",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also time each backend, and write it all as JSON, for a bug report.",
)
@click.option("--overwrite", is_flag=True, help="Replace the report if it exists.")
def command(model: str, device: str, finder: str | None, report: Path | None, overwrite: bool) -> None:
    """Show what is installed, hold each backend against the CPU on the included portrait, and try video.

    With TensorRT and a GPU, this builds the engines that are missing. The status is 1 if the CPU does not
    work, or a backend or video gives wrong results; what is not installed is no failure.
    """
    if not re.fullmatch(r"cuda(:[0-9]+)?", device):
        raise click.BadParameter("expected cuda or cuda:N", param_hint="--device")
    bundle = check_model(open_bundle(model))
    open_finder(finder, bundle)
    if report:
        claim_output(report, overwrite)
    machine, installed = hardware(), {**versions(), "sanlite": sanlite.__version__}
    machine["opencv_gstreamer"] = bool(re.search(r"GStreamer: +YES", cv2.getBuildInformation()))
    _show_machine(machine)
    click.echo("Packages: " + ", ".join(f"{name} {version}" for name, version in installed.items()))
    for clash in (clashing := list(clashes(installed))):
        click.echo(f"Clash:    {clash}")
    click.echo()

    outcomes: dict[str, Outcome] = {}
    settings = finder, TIMED_SECONDS if report else 0
    reference = attempt_apart(model, PORTRAIT, *REFERENCE, *settings)
    _show(outcomes, "reference", reference)
    on_cpu = [(backend, "cpu") for backend in ("native", "onnxruntime", "torch")]
    on_gpu = [(backend, device) for backend in ("tensorrt", "torch", "onnxruntime")]
    for backend, where in [*on_cpu, *on_gpu, ("auto", "auto")]:
        outcome = compare(attempt_apart(model, PORTRAIT, backend, where, "auto", *settings), reference)
        _show(outcomes, "auto" if backend == "auto" else f"{backend}, {where}", outcome)
    if (bundle.folder / "pipeline.engine").exists():
        _show(outcomes, "pipeline.engine", attempt_apart(model, device, finder, run=doctor.attempt_pipeline))
    _show(outcomes, "video", attempt_apart(run=doctor.attempt_video))
    if report:
        about = {"name": bundle.name, "digest": bundle.digest}
        _write(report, outcomes, hardware=machine, versions=installed, clashes=clashing, model=about)
    if reference.state != "ok" or any(outcome.state == "FAILED" for outcome in outcomes.values()):
        raise SystemExit(1)


def _show(outcomes: dict[str, Outcome], label: str, outcome: Outcome) -> None:
    outcomes[label] = outcome
    click.echo(f"{label:<20} {outcome.state:<12} {outcome.detail}")


def _write(path: Path, outcomes: dict[str, Outcome], **about: Any) -> None:
    backends = {label: {"state": o.state, "detail": o.detail, **o.measured} for label, o in outcomes.items()}
    text = json.dumps({**about, "backends": backends}, indent=1)
    # The file is meant to be posted, and paths in messages would give away the user's name.
    text = text.replace(json.dumps(os.path.expanduser("~") + os.sep)[1:-1], "~/")
    write_file(path, text + "\n")


def _show_machine(machine: dict[str, Any]) -> None:
    vectors = " ".join(machine["vector_instructions"])
    click.echo(f"Machine:  {machine['system']}, {machine['cpu']}, {machine['cores']} cores, {vectors}")
    for gpu in machine.get("gpus", []):
        click.echo(
            f"GPU:      {gpu['name']}, driver {gpu.get('driver')}, CUDA up to {machine.get('driver_cuda')}"
        )
    if board := machine.get("jetson"):
        click.echo(f"Jetson:   {board['board']}, {board['release']}, power mode {board['power_mode']}")
    gstreamer = "with" if machine["opencv_gstreamer"] else "without"
    click.echo(f"OpenCV:   {cv2.__version__}, {gstreamer} GStreamer")
