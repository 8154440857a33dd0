"""sanlite's own JSON Lines: an image a line."""

from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from sanlite.formats.annotation import Annotation, make_annotation
from sanlite.formats.fit import check_size
from sanlite.formats.paths import Locator
from sanlite.formats.record import Origin, Record, compact_json
from sanlite.formats.text import fields_of, parse_json, read_lines


def write_jsonl(stream: TextIO, records: Iterable[Record], origin: Origin) -> None:
    for record in records:
        head = {
            "image": record.image,
            "width": record.width,
            "height": record.height,
            "source": origin.credit,
        }
        stream.write(f'{compact_json(head)[:-1]},"faces":{record.encoded}}}\n')


def read_jsonl(path: Path, root: Path | None = None) -> list[Annotation]:
    """A point of null is unlabelled, and a face may lack its box or its points."""
    locator = Locator(path, root)
    faces = []
    for where, line in read_lines(path):
        record = parse_json(line, where)
        with fields_of(where, 'an object with "image" and a list of "faces"'):
            if not record["faces"][:]:
                continue
            image = locator.find(record["image"], where)
            check_size(image, record.get("width"), record.get("height"), where)
            for face in record["faces"]:
                points = face.get("points") or []
                visible = [point is not None for point in points]
                xy = [(x, y) for x, y in ((0, 0) if point is None else point for point in points)]
                faces.append(make_annotation(where, image, xy, visible, face.get("box")))
    return faces
