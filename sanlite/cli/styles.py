"""`sanlite styles`"""

from contextlib import ExitStack
from pathlib import Path

import click

from sanlite.errors import InputError
from sanlite.files import claim_folder

_STYLES = ("light", "gray", "sketch")  # named here so that --help needs no torch


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), required=True, help="Gets a folder for each style.")
@click.option(
    "--style",
    "styles",
    type=click.Choice(_STYLES),
    multiple=True,
    default=_STYLES,
    help="A style to write; may be repeated.",
)
def command(source: Path, out: Path, styles: tuple[str, ...]) -> None:
    """Write light, gray and sketch versions of the data set in the folder SOURCE.

    Images keep their names and geometry. Annotations and other files are copied.
    """
    from sanlite.train.styles.datasets import write_styles

    with ExitStack() as stack:
        for style in dict.fromkeys(styles):
            stack.enter_context(claim_folder(out / style))
        failures = write_styles(source, out, styles)
    for failure in failures:
        click.echo(failure, err=True)
    if failures:
        raise InputError(f"{len(failures)} of the files could not be styled; the rest are in {out}")
