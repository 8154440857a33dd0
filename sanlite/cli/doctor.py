"""`sanlite doctor`: what is installed, which backends work, and the cure for each that does not."""

import re

import click
import cv2

import sanlite
from sanlite.assets import PORTRAIT
from sanlite.backends.machine import hardware, versions
from sanlite.bundle import open_bundle, open_finder
from sanlite.cli.options import finder_option
from sanlite.evaluation.doctor import REFERENCE, Outcome, attempt_apart, clashes, compare
from sanlite.pipeline.checks import check_model


@click.command()
@click.option("--model", default="san-tiny", help="A shipped model, a bundle, or what `sanlite build` wrote.")
@click.option("--device", default="cuda", metavar="cuda:N", help="The GPU to try.")
@finder_option
def command(model: str, device: str, finder: str | None) -> None:
    """Show what is installed, run each backend on the included portrait, and compare it with the CPU.

    With TensorRT and a GPU, this builds the engines that are missing. The status is 1 if the CPU does not
    work, or a backend starts but gives wrong points; a backend that is not installed is no failure.
    """
    if not re.fullmatch(r"cuda(:[0-9]+)?", device):
        raise click.BadParameter("expected cuda or cuda:N", param_hint="--device")
    check_model(open_bundle(model))
    open_finder(finder, model)
    installed = {**versions(), "sanlite": sanlite.__version__}
    _show_machine()
    click.echo("Packages: " + ", ".join(f"{name} {version}" for name, version in installed.items()))
    for clash in clashes(installed):
        click.echo(f"Clash:    {clash}")
    click.echo()

    reference = attempt_apart(model, PORTRAIT, *REFERENCE, finder)
    _show("reference", reference)
    failed = reference.state != "ok"
    on_gpu = [(backend, device) for backend in ("tensorrt", "torch", "onnxruntime")]
    for backend, where in [
        ("native", "cpu"),
        ("onnxruntime", "cpu"),
        ("torch", "cpu"),
        *on_gpu,
        ("auto", "auto"),
    ]:
        outcome = compare(attempt_apart(model, PORTRAIT, backend, where, "auto", finder), reference)
        _show("auto" if backend == "auto" else f"{backend}, {where}", outcome)
        failed |= outcome.state == "FAILED"
    if failed:
        raise SystemExit(1)


def _show(label: str, outcome: Outcome) -> None:
    click.echo(f"{label:<20} {outcome.state:<12} {outcome.detail}")


def _show_machine() -> None:
    machine = hardware()
    vectors = " ".join(machine["vector_instructions"])
    click.echo(f"Machine:  {machine['system']}, {machine['cpu']}, {machine['cores']} cores, {vectors}")
    for gpu in machine.get("gpus", []):
        click.echo(f"GPU:      {gpu['name']}, driver {gpu.get('driver')}")
    if board := machine.get("jetson"):
        click.echo(f"Jetson:   {board['board']}, {board['release']}, power mode {board['power_mode']}")
    gstreamer = "with" if re.search(r"GStreamer: +YES", cv2.getBuildInformation()) else "without"
    click.echo(f"OpenCV:   {cv2.__version__}, {gstreamer} GStreamer")
