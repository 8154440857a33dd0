"""`sanlite styles`"""

import json
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from sanlite.errors import InputError
from sanlite.files import checksum, claim_folder, write_file

_STYLES = ("light", "gray", "sketch")  # named here so that --help needs no torch
_SOURCES = ".sanlite-sources"  # in each style's folder: the checksum of what each file was made from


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
    from sanlite.styles.datasets import source_files, write_styles

    with ExitStack() as stack:
        for style in dict.fromkeys(styles):
            stack.enter_context(claim_folder(out / style))
        _remove_outdated(source, source_files(source, out, styles), [out / style for style in styles])
        failures = write_styles(source, out, styles)
    for failure in failures:
        click.echo(failure, err=True)
    if failures:
        raise InputError(f"{len(failures)} of the files could not be styled; the rest are in {out}")


def _remove_outdated(source: Path, files: list[Path], folders: list[Path]) -> None:
    """A second run keeps files that are newer than their source, so remove those made from another file."""
    now = {path.relative_to(source).as_posix(): checksum(path) for path in files}
    for folder in folders:
        before = {}
        with suppress(FileNotFoundError):
            before = json.loads((folder / _SOURCES).read_text())
        for name, crc in now.items():
            if crc is not None and before.get(name, crc) != crc:
                (folder / name).unlink(missing_ok=True)
        write_file(folder / _SOURCES, json.dumps(before | now))
