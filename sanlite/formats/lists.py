"""Text lists with a face a line: WFLW's, the original SAN's, and plain boxes."""

import re
from pathlib import Path

from sanlite.errors import InputError
from sanlite.formats.annotation import MAX_POINTS, Annotation, make_annotation
from sanlite.formats.paths import Locator
from sanlite.formats.pts import read_pts
from sanlite.formats.text import NUMBER, numbers, read_lines

_WFLW_SHORT, _WFLW_FULL = 196, 206  # the full list adds a box and six attributes
_N = NUMBER.pattern
_SAN = re.compile(
    rf"(?P<image>.+?\.\w+)\s+(?P<label>None|.+\.(?:pts|txt))(?P<numbers>(?:\s+{_N}){{4,5}})", re.IGNORECASE
)
_SCORED_BOX = re.compile(rf"(.+\.[^\W\d]\w*(?:\s+{_N}){{4}})\s+{_N}")


def read_list(path: Path, root: Path | None = None) -> list[Annotation]:
    """The first line shows which kind of list this is."""
    lines = list(read_lines(path))
    locator = Locator(path, root)
    if not lines:
        return []
    first = lines[0][1]
    if len(first.split()) > 50:
        return _read_wflw(lines, locator)
    if _SAN.fullmatch(first):
        return _read_san(lines, locator)
    return [_read_box(where, line, locator) for where, line in lines]


def _read_wflw(lines: list[tuple[str, str]], locator: Locator) -> list[Annotation]:
    fields = lines[0][1].split()
    full = len(fields) > _WFLW_FULL and all(map(NUMBER.fullmatch, fields[_WFLW_SHORT:_WFLW_FULL]))
    count = _WFLW_FULL if full else _WFLW_SHORT
    faces = []
    for where, line in lines:
        fields = line.split(None, count)
        if len(fields) <= count:
            raise InputError(f"{where}: expected {count} numbers and an image, got {len(fields)} fields")
        values = numbers(fields[:count], where)
        box = values[_WFLW_SHORT : _WFLW_SHORT + 4] if full else None
        faces.append(make_annotation(where, locator.find(fields[-1], where), values[:_WFLW_SHORT], box=box))
    return faces


def _read_box(where: str, line: str, locator: Locator) -> Annotation:
    scored = _SCORED_BOX.fullmatch(line)
    name, *corners = (scored[1] if scored else line).rsplit(None, 4)
    if len(corners) != 4:
        raise InputError(
            f"{where}: expected 'image x0 y0 x1 y1', 'image annotation x0 y0 x1 y1 [face_size]' "
            f"or a line of a WFLW list, got {line[:60]!r}"
        )
    box = numbers(corners, where)
    return make_annotation(where, locator.find(name, where), box=box)


def _read_san(lines: list[tuple[str, str]], locator: Locator) -> list[Annotation]:
    rows = []
    for where, line in lines:
        match = _SAN.fullmatch(line)
        if not match:
            raise InputError(
                f"{where}: expected 'image annotation x0 y0 x1 y1 [face_size]', got {line[:60]!r}"
            )
        label = match["label"]
        labelled = {} if label.lower() == "none" else _san_points(locator.find(label, where))
        rows.append((where, locator.find(match["image"], where), labelled, match["numbers"].split()))
    # A face's file leaves out its unlabelled points, so only the whole list shows how many there are.
    count = max(max(labelled, default=-1) for _, _, labelled, _ in rows) + 1
    faces = []
    for where, image, labelled, fields in rows:
        values = numbers(fields, where)
        points = [labelled.get(index) or (0.0, 0.0) for index in range(count)]
        visible = [labelled.get(index) is not None for index in range(count)]
        faces.append(
            make_annotation(where, image, points, visible, values[:4], values[4] if values[4:] else None)
        )
    return faces


def _san_points(path: Path) -> dict[int, tuple[float, float] | None]:
    """Points by 0-based index, from a .pts file or from rows of `index x y True`."""
    if path.suffix.lower() == ".pts":
        return {index: (x, y) for index, (x, y) in enumerate(read_pts(path).tolist())}
    points: dict[int, tuple[float, float] | None] = {}
    for where, line in read_lines(path):
        fields = line.split()
        if len(fields) != 4 or fields[3].lower() not in ("true", "false"):
            raise InputError(f"{where}: expected 'index x y True', got {line[:60]!r}")
        index, x, y = numbers(fields[:3], where)
        if not index.is_integer() or not 1 <= index <= MAX_POINTS or int(index) - 1 in points:
            raise InputError(f"{where}: the index {fields[0]} must count from 1 and come only once")
        points[int(index) - 1] = (x, y) if fields[3].lower() == "true" else None
    return points
