"""`sanlite train`."""

import errno
from pathlib import Path

import click

from sanlite.errors import require


@click.command("train")
@click.argument("recipe")
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that the recipe's paths are under.",
)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="The bundle's folder. A run found there resumes.",
)
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, such as batch=32 or phase.0.rate=1e-3.",
)
@click.option(
    "--scale", type=click.FloatRange(min=0, min_open=True), default=1.0, help="Multiply every phase's steps."
)
def command(
    recipe: str, data: Path, out: Path, device: str, overrides: tuple[str, ...], scale: float
) -> None:
    """Train a model from RECIPE, a shipped recipe's name or a TOML file, and write its bundle."""
    for module in ("torch", "safetensors", "onnx"):  # export comes last, too late to find onnx missing
        require(module, "train")
    from sanlite.train.loop import train
    from sanlite.train.recipe import RECIPES, load_recipe, scaled
    from sanlite.train.run_folder import stored_recipe

    # A run goes on under its name, even if no shipped recipe has that name any more.
    stored = stored_recipe(out)
    gone = (
        stored
        and stored.name == recipe
        and not (RECIPES / f"{recipe}.toml").exists()
        and not Path(recipe).exists()
    )
    try:
        train(stored if stored and gone else scaled(load_recipe(recipe, overrides), scale), data, out, device)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.strerror = f"{error.strerror}; free some space, and the same command resumes the run"
        raise
    click.echo(out)
