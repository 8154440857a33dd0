"""COCO keypoints, in 0-based pixels. COCO-WholeBody's face points are read too."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import numpy as np

from sanlite.errors import InputError
from sanlite.formats.annotation import Annotation, make_annotation
from sanlite.formats.fit import check_size
from sanlite.formats.paths import Locator
from sanlite.formats.record import Origin, Record, compact_json
from sanlite.formats.text import fields_of, open_text, parse_json

_LABELLED = 2  # COCO's flags: 0 unlabelled, 1 labelled but covered, 2 labelled and seen


def write_coco(stream: TextIO, records: Iterable[Record], origin: Origin) -> None:
    names = [str(index) for index in range(origin.points)]
    category = {"id": 1, "name": "face", "supercategory": "person", "keypoints": names, "skeleton": []}
    head = {"info": {"description": origin.credit}, "licenses": [], "categories": [category]}
    stream.write(f'{compact_json(head)[:-1]},\n"images":[')
    face_id = 0
    # The faces follow all the images, and wait on disk so that memory stays flat.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        for image_id, record in enumerate(records, 1):
            image = {
                "id": image_id,
                "file_name": record.image,
                "width": record.width,
                "height": record.height,
            }
            stream.write(("\n" if image_id == 1 else ",\n") + compact_json(image))
            for face in record.faces:
                face_id += 1
                x0, y0, x1, y1 = face["box"]
                annotation = {
                    "id": face_id,
                    "image_id": image_id,
                    "category_id": 1,
                    "iscrowd": 0,
                    "bbox": [x0, y0, round(x1 - x0, 3), round(y1 - y0, 3)],
                    "area": round((x1 - x0) * (y1 - y0), 3),
                    "score": face["confidence"],
                    "num_keypoints": len(face["points"]),
                    "keypoints": [value for x, y in face["points"] for value in (x, y, _LABELLED)],
                }
                waiting.write(("\n" if face_id == 1 else ",\n") + compact_json(annotation))
        stream.write('],\n"annotations":[')
        waiting.seek(0)
        shutil.copyfileobj(waiting, stream)
    stream.write("]}\n")


def read_coco(path: Path, root: Path | None = None) -> list[Annotation]:
    """Crowds are left out, and so are WholeBody's people with no labelled face."""
    with open_text(path) as stream:
        text = stream.read()
    if text.startswith('{"image":'):
        raise InputError(f"{path}: a .json file is read as COCO, and this is JSON Lines; name it .jsonl")
    document = parse_json(text, str(path))
    with fields_of(str(path), 'a COCO object with lists of "images" and "annotations"'):
        images = {str(image["id"]): image for image in document["images"]}
        annotations = document["annotations"][:]
    if len(images) < len(document["images"]):
        raise InputError(f"{path}: two images have the same id, as after joining files; renumber them")
    locator = Locator(path, root)
    faces, found = [], {}
    for number, annotation in enumerate(annotations, 1):
        where = f"{path}, annotation {number}"
        with fields_of(
            where, '"image_id", "keypoints" as x, y, flag triples and "bbox" as x, y, width, height'
        ):
            if int(annotation.get("iscrowd") or 0) or not annotation.get("face_valid", True):
                continue
            if (key := str(annotation["image_id"])) not in found:
                if not (image := images.get(key)):
                    raise InputError(f"{where}: no image has the id {annotation['image_id']!r}")
                found[key] = locator.find(image.get("file_name"), where)
                check_size(found[key], image.get("width"), image.get("height"), where)
            keys = ("face_kpts", "face_box") if "face_kpts" in annotation else ("keypoints", "bbox")
            triples = np.array(annotation.get(keys[0]) or [], np.float64).reshape(-1, 3)
            if not ((triples[:, 2] >= 0) & (triples[:, 2] <= _LABELLED)).all():
                raise ValueError("a flag is not 0, 1 or 2")
            x, y, width, height = map(float, annotation.get(keys[1]) or (0, 0, 0, 0))
            box = (x, y, x + width, y + height) if width or height else None
            faces.append(make_annotation(where, found[key], triples[:, :2], triples[:, 2] > 0, box))
    return faces
