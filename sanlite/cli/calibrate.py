"""`sanlite calibrate`."""

from pathlib import Path

import click

from sanlite.errors import InputError
from sanlite.files import atomic_folder
from sanlite.model.bundle import WEIGHTS, open_bundle, write_meta
from sanlite.model.kinds import KINDS


@click.command("calibrate")
@click.argument("model")
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The data folder that MODEL was trained from.",
)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new folder.")
@click.option(
    "--step-cost",
    type=click.FloatRange(0, 100),
    default=0.03,
    help="The error, in percent of the eye distance, that one more step must save. Higher is faster.",
)
def command(model: str, data: Path, out: Path, step_cost: float) -> None:
    """Write a copy of the agents MODEL, with its search schedules fitted on its validation faces."""
    bundle = open_bundle(model)
    if bundle.landmarks.kind is not KINDS["agents"]:
        raise InputError(f"{model} is no agents model; only agents have schedules to calibrate")
    if out.exists():
        raise InputError(f"{out} exists; name a new folder")
    from sanlite.agents.train.calibrate import calibrate
    from sanlite.agents.train.validation import read_held_out

    with atomic_folder(out) as folder:
        faces = read_held_out(bundle.meta, data, bundle.folder, loose=True)
        (folder / WEIGHTS).write_bytes(bundle.read(WEIGHTS))
        write_meta(folder, bundle.meta)
        calibrate(folder, faces, step_cost)
    click.echo(out)
