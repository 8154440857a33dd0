"""CSV with a face a row, in 0-based pixels. Columns are found by name, in any order."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from sanlite.errors import InputError
from sanlite.formats.annotation import Annotation, make_annotation, point_numbers
from sanlite.formats.paths import Locator
from sanlite.formats.record import Origin, Record
from sanlite.formats.text import numbers, open_text

_BOX = ("box_x0", "box_y0", "box_x1", "box_y1")
_IMAGE = {"image", "imagename", "imagepath", "file", "filename", "path"}
_POINT = re.compile(r"([xy])(\d+)|(?:part|point|landmark)(\d+)([xy])")
_GROUPED = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_TITLE_ROWS = 50  # the most that may stand above the header

Rows = Iterator[tuple[str, list[str]]]  # each row's place in the file, and its cells


def write_csv(stream: TextIO, records: Iterable[Record], origin: Origin) -> None:
    """An image with no face gets a row with no numbers."""
    indices = range(origin.points)
    header = ["image", "source", "confidence", *_BOX]
    header += [f"{axis}{index}" for index in indices for axis in "xy"]
    header += [f"score{index}" for index in indices]
    header += [name for name, _ in origin.extras]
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
            cells = [f"{value:.2f}" for value in values]
            face |= {f"z{index}": z for index, z in enumerate(face.get("depth", ()))}
            cells += ["" if face[name] is None else f"{face[name]:.{n}f}" for name, n in origin.extras]
            writer.writerow(start + cells)
        if not faces:
            writer.writerow(start + [""] * (len(header) - len(start)))


def read_csv(path: Path, root: Path | None = None) -> list[Annotation]:
    """A point with empty cells is unlabelled. A row with no numbers is an image with no face."""
    locator = Locator(path, root)
    faces = []
    with open_text(path, newline="") as stream:  # a quoted name may hold a carriage return
        header, rows = _header_and_rows(path, stream)
        image, points, box = _columns(header, str(path))
        size = [header.index("facesize")] if "facesize" in header else []
        for where, cells in _with_decimal_points(rows, points + box + size):
            pairs = [(cells[x], cells[y]) for x, y in zip(points[::2], points[1::2], strict=True)]
            visible = list(map(any, pairs))
            corners = [cells[column] for column in box]
            if not any(visible) and not any(corners):
                continue
            xy = numbers([cell for pair in pairs for cell in (pair if any(pair) else "00")], where)
            sizes = numbers([cells[column] for column in size if cells[column]], where)
            given = numbers(corners, where) if any(corners) else None
            faces.append(
                make_annotation(where, locator.find(cells[image], where), xy, visible, given, *sizes)
            )
    return faces


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _header_and_rows(path: Path, stream: TextIO) -> tuple[list[str], Rows]:
    """The header's keys and the rows below it. The header is the first row with an image and a position."""
    for delimiter in ",;\t|":
        stream.seek(0)
        rows = _rows(path, stream, delimiter)
        for _, cells in islice(rows, _TITLE_ROWS):
            header = [_key(cell) for cell in cells]
            if _IMAGE & set(header) and any(key == "boxx0" or _POINT.fullmatch(key) for key in header):
                return header, _data_rows(header, rows)
    raise InputError(f"{path}: found no header row with the columns image, x0, y0, x1, y1 and so on")


def _rows(path: Path, stream: TextIO, delimiter: str) -> Rows:
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield f"{path}, line {reader.line_num}", list(map(str.strip, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _data_rows(header: list[str], rows: Rows) -> Rows:
    """The rows that hold data. A row of the wrong length is an error, as its columns may be shifted."""
    width = max(column for column, key in enumerate(header) if key) + 1
    for where, cells in rows:
        if not any(cells[1:]) or (_key(cells[1]) == header[1] and list(map(_key, cells)) == header):
            continue  # an empty row, a note or a faceless image, or the header again in joined files
        if len(cells) < width or any(cells[len(header) :]):
            raise InputError(f"{where}: the row has {len(cells)} cells, but the header has {width}")
        yield where, cells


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


def _with_decimal_points(rows: Rows, columns: list[int]) -> Rows:
    """Rewrite decimal commas, but refuse a file in which they might be thousands separators."""
    first_comma, has_points, all_grouped = "", False, True
    for where, cells in rows:
        has_points = has_points or any("." in cells[column] for column in columns)
        for column in columns:
            if "," in (cell := cells[column]):
                first_comma = first_comma or f"{where}: {cell!r}"
                all_grouped = all_grouped and bool(_GROUPED.fullmatch(cell))
                cells[column] = cell.replace(",", ".")
        if first_comma and has_points:
            break
        yield where, cells
    if first_comma and (has_points or all_grouped):
        raise InputError(
            f"{first_comma} could hold a decimal comma or a thousands separator; "
            "save every number in the form 1234.5"
        )
