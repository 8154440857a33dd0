"""The XML of dlib's imglab and shape trainer, in whole 0-based pixels."""

from collections.abc import Iterable
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from sanlite.errors import InputError
from sanlite.formats.annotation import Annotation, make_annotation, point_numbers
from sanlite.formats.paths import Locator
from sanlite.formats.record import Origin, Record
from sanlite.formats.text import numbers, read_text


def write_dlib(stream: TextIO, records: Iterable[Record], origin: Origin) -> None:
    """Coordinates are rounded, since dlib refuses fractions."""
    digits = max(len(str(origin.points - 1)), 2)  # dlib orders parts by their names as text
    stream.write("<?xml version='1.0' encoding='UTF-8'?>\n<dataset>\n<name>sanlite</name>\n")
    stream.write(f"<comment>{escape(origin.credit)}</comment>\n<images>\n")
    for record in records:
        lines = [f"  <image file={quoteattr(record.image)} width='{record.width}' height='{record.height}'>"]
        for face in record.faces:
            x0, y0, x1, y1 = map(round, face["box"])
            lines.append(
                f"    <box top='{y0}' left='{x0}' width='{x1 - x0 + 1}' height='{y1 - y0 + 1}' "
                f"detection_score='{face['confidence']}'>"
            )
            for index, (x, y) in enumerate(face["points"]):
                lines.append(f"      <part name='{index:0{digits}}' x='{round(x)}' y='{round(y)}'/>")
            lines.append("    </box>")
        stream.write("\n".join(lines) + "\n  </image>\n")
    stream.write("</images>\n</dataset>\n")


def read_dlib(path: Path, root: Path | None = None) -> list[Annotation]:
    """Boxes marked `ignore` are left out. A part that a face lacks is unlabelled."""
    try:
        # From text, not bytes: imglab declares Latin-1 but writes file names as they are, in UTF-8.
        dataset = ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not well-formed XML ({error})") from None
    if dataset.tag != "dataset":
        raise InputError(f"{path}: expected dlib's <dataset>, got <{dataset.tag}>")
    order = _part_order({part.get("name", "").strip() for part in dataset.iter("part")}, str(path))
    count = max(order.values(), default=-1) + 1
    locator = Locator(path, root)
    faces = []
    for image in dataset.iter("image"):
        name = image.get("file", "")
        for number, box in enumerate(image.iter("box"), 1):
            if box.get("ignore", "0").strip().lower() not in ("0", "false"):
                continue
            where = f"{path}, box {number} of {name!r}"
            left, top, width, height = _attributes(box, ("left", "top", "width", "height"), where)
            points, visible = [[0.0, 0.0]] * count, [False] * count
            for part in box.iter("part"):
                index = order[part.get("name", "").strip()]
                if visible[index]:
                    raise InputError(f"{where}: the part {part.get('name')!r} comes twice")
                points[index], visible[index] = _attributes(part, ("x", "y"), where), True
            corners = left, top, left + width - 1, top + height - 1
            faces.append(make_annotation(where, locator.find(name, where), points, visible, corners))
    return faces


def _part_order(names: set[str], where: str) -> dict[str, int]:
    """Numbered parts go by their numbers, and others by name, as in dlib."""
    if "" in names:
        raise InputError(f"{where}: a <part> has no name")
    if names and all(name.isdecimal() for name in names):
        first = point_numbers([int(name) for name in names], where).start
        return {name: int(name) - first for name in names}
    return {name: index for index, name in enumerate(sorted(names))}


def _attributes(element: ElementTree.Element, names: tuple[str, ...], where: str) -> list[float]:
    if missing := [name for name in names if name not in element.attrib]:
        raise InputError(f"{where}: <{element.tag}> lacks the attribute {missing[0]!r}")
    return numbers([element.attrib[name] for name in names], where)
