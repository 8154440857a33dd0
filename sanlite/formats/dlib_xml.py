"""The XML of dlib's imglab and shape trainer, in whole 0-based pixels."""

import codecs
import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO, cast
from xml.etree import ElementTree

import numpy as np

from sanlite.errors import InputError
from sanlite.formats.annotation import Annotation, make_annotation, point_numbers
from sanlite.formats.fit import check_size
from sanlite.formats.paths import Locator
from sanlite.formats.record import Origin, Record
from sanlite.formats.text import numbers

_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")
#: Names that XML must escape, or would unescape. dlib does neither, so it would look for another file.
NOT_FOR_DLIB = re.compile(rf"""[<>\t\n\r]|'.*"|".*'|{_ENTITY.pattern}""")
_ENCODING = re.compile(r"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_CHUNK = 1 << 16
_Events = Iterator[tuple[str, ElementTree.Element]]


def write_dlib(stream: TextIO, records: Iterable[Record], origin: Origin) -> None:
    """Coordinates are rounded, since dlib refuses fractions."""
    digits = max(len(str(origin.points - 1)), 2)  # dlib orders parts by their names as text
    stream.write("<?xml version='1.0' encoding='UTF-8'?>\n<dataset>\n<name>sanlite</name>\n")
    stream.write(f"<comment>{html.escape(origin.credit, quote=False)}</comment>\n<images>\n")
    for record in records:
        lines = [f"  <image file={_quoted(record.image)} width='{record.width}' height='{record.height}'>"]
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


def _quoted(name: str) -> str:
    """As it stands, even with an `&`, since that is how dlib reads it."""
    if NOT_FOR_DLIB.search(name):  # a job refuses such a name first, but the XML must stay well-formed
        name = re.sub('[&<>"\t\n\r]', lambda letter: f"&#{ord(letter[0])};", name)
    return f"'{name}'" if '"' in name else f'"{name}"'


def read_dlib(path: Path, root: Path | None = None) -> list[Annotation]:
    """Boxes marked `ignore` are left out. A part that a face lacks is unlabelled."""
    locator = Locator(path, root)
    rows = []
    layouts: dict[tuple[str, ...], tuple[str, ...]] = {}  # the parts' names, which most faces share
    for image, spellings in _images(path):
        for number, box in enumerate(image.iter("box"), 1):
            parts = list(box.iter("part"))
            names = tuple(part.get("name", "").strip(" ") for part in parts)
            names = layouts.setdefault(names, names)
            if box.get("ignore", "0").strip().lower() not in ("0", "false"):
                continue
            where = f"{path}, box {number} of {spellings[0]!r}"
            left, top, width, height = _attributes(box, ("left", "top", "width", "height"), where)
            xy = np.array([_attributes(part, ("x", "y"), where) for part in parts]).reshape(-1, 2)
            corners = left, top, left + width - 1, top + height - 1
            found = locator.find(spellings[0], where, spellings[1:])
            check_size(found, image.get("width"), image.get("height"), where)
            rows.append((where, found, names, xy, corners))
    # A face may lack parts, so only the whole file shows how many there are.
    order = _part_order({name for names in layouts for name in names}, str(path))
    count = max(order.values(), default=-1) + 1
    faces = []
    for where, found, names, xy, corners in rows:
        indices = [order[name] for name in names]
        points, visible = np.zeros((count, 2)), np.zeros(count, bool)
        points[indices], visible[indices] = xy, True
        if visible.sum() < len(names):
            twice = next(name for name in names if indices.count(order[name]) > 1)
            raise InputError(f"{where}: the part {twice!r} comes twice")
        faces.append(make_annotation(where, found, points, visible, corners))
    return faces


def _images(path: Path) -> Iterator[tuple[ElementTree.Element, list[str]]]:
    """Each <image> in turn, with the file names that it may mean. Only one is in memory at a time.

    dlib copies a name's bytes, escaping nothing, under a declaration of Latin-1. Other programs write true
    XML. So the parser is made to pass names on untouched: Latin-1 keeps each byte, and each & is escaped.
    """
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(["start", "end"])
    dataset = None
    try:
        with path.open(encoding="latin-1") as stream:
            text = stream.read(_CHUNK).removeprefix(codecs.BOM_UTF8.decode("latin-1")).lstrip()
            declared = _ENCODING.match(text)
            while text:
                parser.feed(text.replace("&", "&amp;"))
                for event, element in cast(_Events, parser.read_events()):
                    if dataset is None and (dataset := element).tag != "dataset":
                        raise InputError(f"{path}: expected dlib's <dataset>, got <{element.tag}>")
                    if event == "end" and element.tag == "image":
                        name = element.get("file", "").encode("latin-1")
                        yield element, _spellings(name, declared[1] if declared else "utf-8")
                        element.clear()
                text = stream.read(_CHUNK)
        parser.close()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not well-formed XML, or not saved as UTF-8 or Latin-1 ({error})") from None


def _spellings(name: bytes, declared: str) -> list[str]:
    texts = []
    for encoding in ("utf-8", declared):
        with suppress(UnicodeError, LookupError):
            texts.append(name.decode(encoding))
    unescaped = [_ENTITY.sub(lambda entity: html.unescape(entity[0]), text) for text in texts]
    return [*unescaped, *texts, name.decode("utf-8", "surrogateescape")]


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
