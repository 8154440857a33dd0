"""CSV with a face a row, in 0-based pixels. Columns are found by name, in any order."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

from sanlite.errors import InputError
from sanlite.formats.annotation import Annotation, make_annotation, point_numbers
from sanlite.formats.paths import Locator
from sanlite.formats.record import Origin, Record
from sanlite.formats.text import numbers, read_text

_BOX = ("box_x0", "box_y0", "box_x1", "box_y1")
_IMAGE = {"image", "imagename", "imagepath", "file", "filename", "path"}
_POINT = re.compile(r"([xy])(\d+)|(?:part|point|landmark)(\d+)([xy])")
_GROUPED = re.compile(r"-?[1-9]\d{0,2},\d{3}")

Rows = list[tuple[str, list[str]]]  # each row's place in the file, and its cells


def write_csv(stream: TextIO, records: Iterable[Record], origin: Origin) -> None:
    """An image with no face gets a row with no numbers."""
    indices = range(origin.points)
    header = ["image", "source", "confidence", *_BOX]
    header += [f"{axis}{index}" for index in indices for axis in "xy"]
    header += [f"score{index}" for index in indices]
    writer = csv.writer(stream)
    writer.writerow(header)
    for record in records:
        # "./" names the same file, and keeps a spreadsheet from running the name as a formula.
        risky = record.image[0] in "=+-@" or record.image[0].isspace()
        start = ["./" * risky + record.image, origin.credit]
        faces = record.faces
        for face in faces:
            values = [face["confidence"], *face["box"], *chain(*face["points"]), *face["scores"]]
            # Two decimals: with three, spreadsheets in many languages read 123.456 as a whole number.
            writer.writerow(start + [f"{value:.2f}" for value in values])
        if not faces:
            writer.writerow(start + [""] * (len(header) - len(start)))


def read_csv(path: Path, root: Path | None = None) -> list[Annotation]:
    """A point with empty cells is unlabelled. A row with no numbers is an image with no face."""
    header, rows = _header_and_rows(path)
    image, points, box = _columns(header, str(path))
    size = [header.index("facesize")] if "facesize" in header else []
    _use_decimal_points(rows, points + box + size)
    locator = Locator(path, root)
    faces = []
    for where, cells in rows:
        pairs = [[cells[x], cells[y]] for x, y in zip(points[::2], points[1::2], strict=True)]
        corners = [cells[column] for column in box]
        visible = [any(pair) for pair in pairs]
        if not any(visible) and not any(corners):
            continue
        xy = [numbers(pair, where) if any(pair) else [0.0, 0.0] for pair in pairs]
        sizes = numbers([cells[column] for column in size if cells[column]], where)
        found = locator.find(cells[image], where)
        faces.append(
            make_annotation(
                where, found, xy, visible, numbers(corners, where) if any(corners) else None, *sizes
            )
        )
    return faces


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _header_and_rows(path: Path) -> tuple[list[str], Rows]:
    """The header's keys and the rows below it. The header is the first row with an image and a position."""
    text = read_text(path, newline="")  # a quoted name may hold a carriage return
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                header = [_key(cell) for cell in cells]
                if _IMAGE & set(header) and any(key == "boxx0" or _POINT.fullmatch(key) for key in header):
                    rows = [(f"{path}, line {reader.line_num}", [c.strip() for c in row]) for row in reader]
                    return header, _data_rows(header, rows)
                if reader.line_num > 50:
                    break
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None
    raise InputError(f"{path}: found no header row with the columns image, x0, y0, x1, y1 and so on")


def _data_rows(header: list[str], rows: Rows) -> Rows:
    """The rows that hold data. A row of the wrong length is an error, as its columns may be shifted."""
    width = max(column for column, key in enumerate(header) if key) + 1
    kept = []
    for where, cells in rows:
        if not any(cells[1:]) or (_key(cells[1]) == header[1] and list(map(_key, cells)) == header):
            continue  # an empty row, a note or a faceless image, or the header again in joined files
        if len(cells) < width or any(cells[len(header) :]):
            raise InputError(f"{where}: the row has {len(cells)} cells, but the header has {width}")
        kept.append((where, cells))
    return kept


def _columns(header: list[str], where: str) -> tuple[int, list[int], list[int]]:
    """The columns of the image, of x and y for each point in turn, and of the box."""
    places: dict[str, int] = {}
    for column, key in enumerate(header):
        if match := _POINT.fullmatch(key):
            key = f"{match[1] or match[4]}{int(match[2] or match[3])}"
        elif key not in map(_key, _BOX):
            continue
        if places.setdefault(key, column) != column:
            raise InputError(f"{where}: two columns are named {key}")
    numbered = [int(key[1:]) for key in places if not key.startswith("box")]
    points = [f"{axis}{number}" for number in point_numbers(numbered, where) for axis in "xy"]
    box = list(_BOX) if any(key.startswith("box") for key in places) else []
    if missing := [name for name in points + box if _key(name) not in places]:
        raise InputError(f"{where}: the column {missing[0]} is missing")
    images = [column for column, key in enumerate(header) if key in _IMAGE]
    image = header.index("image") if "image" in header else images[0]
    return image, [places[name] for name in points], [places[_key(name)] for name in box]


def _use_decimal_points(rows: Rows, columns: list[int]) -> None:
    """Rewrite decimal commas, unless they might be thousands separators."""
    commas = [(where, cells[column]) for where, cells in rows for column in columns if "," in cells[column]]
    if not commas:
        return
    points = any("." in cells[column] for _, cells in rows for column in columns)
    if points or all(_GROUPED.fullmatch(cell) for _, cell in commas):
        where, cell = commas[0]
        raise InputError(
            f"{where}: {cell!r} could hold a decimal comma or a thousands separator; "
            "save every number in the form 1234.5"
        )
    for _, cells in rows:
        for column in columns:
            cells[column] = cells[column].replace(",", ".")
