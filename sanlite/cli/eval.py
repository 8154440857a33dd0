"""`sanlite eval`."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from tqdm import tqdm

from sanlite.cli.options import claim_output, detector_options
from sanlite.detector import Detector
from sanlite.errors import InputError, require
from sanlite.evaluation import degrade, evaluate
from sanlite.evaluation.tables import table
from sanlite.files import write_file
from sanlite.formats import read_annotations
from sanlite.formats.wider import is_wider, read_wider
from sanlite.schemes import scheme_for

Row = dict[str, Any]
Item = TypeVar("Item")

_HEADINGS = {"nme": "NME %", "auc": "AUC@0.08", "failure_rate": "failures"}
_SHARES = ("found", "failure_rate", "faceless_with_a_face")
_PLOTS = (".png", ".svg", ".pdf")


@click.command()
@click.argument("data", nargs=-1, required=True, type=Path)
@click.option("--images", type=Path, metavar="FOLDER", help="Where the images are, if not with their labels.")
@click.option(
    "--boxes",
    type=click.Choice(["tight", "file", "finder"]),
    multiple=True,
    default=["tight", "finder"],
    help="The true points' tight box, the annotation's own, or the finder's (end to end). Repeatable.",
)
@click.option(
    "--degrade",
    "degradations",
    multiple=True,
    metavar="SETTING",
    help="blur:SIGMA, jpeg:QUALITY, motion:LENGTH, occlusion:SIZE, none, or all. Repeatable.",
)
@click.option("--per-landmark", is_flag=True, help="Also show each point's mean error.")
@click.option("--plot", type=Path, help="Draw the cumulative error curves: .png, .svg or .pdf.")
@click.option(
    "--size",
    "sizes",
    type=click.IntRange(min=32),
    metavar="PIXELS",
    multiple=True,
    default=[320, 640],
    help="For scenes: the long side at which AP is measured. Repeatable.",
)
@click.option("--out", type=Path, help="Also write every figure as JSON.")
@click.option("--overwrite", is_flag=True, help="Replace --out and --plot if they exist.")
@detector_options
def command(
    data: tuple[Path, ...],
    images: Path | None,
    boxes: tuple[str, ...],
    degradations: tuple[str, ...],
    per_landmark: bool,
    plot: Path | None,
    sizes: tuple[int, ...],
    out: Path | None,
    overwrite: bool,
    settings: dict[str, Any],
) -> None:
    """Measure a model against labelled faces.

    Each DATA is a folder of .pts files or an annotation file, and gets its own rows. A list of scenes
    in WIDER's format measures the face finder.
    """
    names = degrade.SETTINGS if "all" in degradations else degradations
    ways = {
        (source, name): (source, degrade.degradation(name) if name else None)
        for source in boxes
        for name in names or [""]
    }
    scenes = {path: read_wider(path, images) for path in data if is_wider(path)}
    sets = {path: read_annotations(path, images) for path in data if path not in scenes}
    if not sets and (plot or degradations or per_landmark):
        raise InputError("--plot, --degrade and --per-landmark need landmarks, and scenes have only boxes")
    inputs = [*data, *(face.image for faces in sets.values() for face in faces)]
    inputs += [photo.image for photos in scenes.values() for photo in photos]
    _claim_outputs(out, plot, inputs, overwrite)

    rows, curves = [], {}
    with Detector(**settings) as detector:
        description = repr(detector)
        click.echo(description, err=True)
        for path, faces in sets.items():
            results = evaluate.evaluate_each(detector, _progress(faces, str(path)), list(ways.values()))
            for (source, name), result in zip(ways, results, strict=True):
                row = {"data": str(path), "boxes": source} | ({"degradation": name} if name else {})
                rows.append({**row, **result.summary(), "per_landmark": result.per_landmark()})
                curves[", ".join(row.values())] = result.errors
        finder_rows = [
            {"data": str(path), **evaluate.finder_rates(detector, _progress(photos, str(path)))}
            for path, photos in scenes.items()
        ]
    if scenes:
        with Detector(**{**settings, **evaluate.AP_SETTINGS}) as detector:
            for finder_row, photos in zip(finder_rows, scenes.values(), strict=True):
                for size in sizes:
                    finder_row[f"ap_{size}"] = evaluate.finder_ap(detector, _progress(photos, "AP"), size)

    tables = [list(map(_shown, rows)), list(map(_shown, finder_rows))]
    if per_landmark:
        tables += _landmark_tables(dict(zip(curves, (row["per_landmark"] for row in rows), strict=True)))
    click.echo("\n\n".join(map(table, filter(None, tables))))
    if out:
        report = {"detector": description, "landmarks": rows, "finder": finder_rows}
        write_file(out, json.dumps(report, indent=1) + "\n")
    if plot:
        evaluate.plot_ced(curves, plot)


def _claim_outputs(out: Path | None, plot: Path | None, inputs: list[Path], overwrite: bool) -> None:
    """Before the work, so that none is lost to a slip."""
    if plot:
        require("matplotlib", "eval")
        if plot.suffix.lower() not in _PLOTS or plot == out:
            raise InputError(f"{plot}: the plot needs a name of its own that ends in {', '.join(_PLOTS)}")
    if out and out.suffix.lower() != ".json":  # so it cannot be a .pts file or a list's label file either
        raise InputError(f"{out}: the report is JSON, so its name must end in .json")
    for path in filter(None, (out, plot)):
        claim_output(path, overwrite, inputs)


def _progress(items: Sequence[Item], label: str) -> Iterable[Item]:
    return tqdm(items, label, leave=False, disable=not sys.stderr.isatty())


def _landmark_tables(errors: dict[str, list[float | None]]) -> Iterator[list[Row]]:
    """A table for each landmark scheme, with a row for each point and a column for each label."""
    for count in dict.fromkeys(map(len, errors.values())):
        regions = {index: name for name, indices in scheme_for(count).regions.items() for index in indices}
        columns = {label: values for label, values in errors.items() if len(values) == count}
        yield [
            {"point": index, "region": regions.get(index)}
            | {label: _cell(values[index]) for label, values in columns.items()}
            for index in range(count)
        ]


def _shown(row: Row) -> Row:
    return {
        _HEADINGS.get(key, key.replace("ap_", "AP@").replace("_", " ")): _cell(value, key in _SHARES)
        for key, value in row.items()
        if key != "per_landmark"
    }


def _cell(value: Any, share: bool = False) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if share else f"{value:.3f}"
    return "-" if value is None else str(value)
