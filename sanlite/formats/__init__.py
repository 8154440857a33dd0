"""Annotation files: every kind is read into one shape, and predictions are written in five."""

from collections import Counter
from pathlib import Path

from sanlite.errors import InputError, redact
from sanlite.formats.annotation import Annotation
from sanlite.formats.coco import read_coco
from sanlite.formats.dlib_xml import read_dlib
from sanlite.formats.fit import check_upright
from sanlite.formats.jsonl import read_jsonl
from sanlite.formats.lists import read_list
from sanlite.formats.matlab import read_mat
from sanlite.formats.pts import read_pts_file, read_pts_folder
from sanlite.formats.table import read_csv
from sanlite.image import IMAGE_SUFFIXES

__all__ = ["Annotation", "read_annotations"]

_READERS = {
    ".csv": read_csv,
    ".json": read_coco,
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".pts": read_pts_file,
    ".tsv": read_csv,
    ".xml": read_dlib,
}


def read_annotations(path: str | Path, root: str | Path | None = None) -> list[Annotation]:
    """The faces of an annotation file, or of a folder of .pts files. All have the same number of points.

    The suffix chooses the format. Any other is a text list, as the original SAN's have many suffixes.

    Args:
        path: For AFLW, the file and a part of it: `AFLWinfo_release.mat:test`.
        root: The folder that image names count from, where it is not the annotations' own.
    """
    path, part = Path(path), None
    images = None if root is None else Path(root)
    if ".mat:" in path.name.lower():
        name, _, part = path.name.rpartition(":")
        path = path.with_name(name)
    if not path.exists():
        raise InputError(f"{redact(path)}: no such file or folder")
    if path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir():
        raise InputError(f"{path} is an image; expected an annotation file, or a folder with .pts files")
    if path.is_dir():
        faces = read_pts_folder(path, images)
    elif path.suffix.lower() == ".mat":
        faces = read_mat(path, part, images)
    elif path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty, so it has no labelled faces")
    else:
        faces = _READERS.get(path.suffix.lower(), read_list)(path, images)
    if not faces:
        raise InputError(f"{path}: found no {'.pts files' if path.is_dir() else 'labelled faces'}")
    _check_one_scheme(path, faces)
    check_upright(path, faces)
    return faces


def _check_one_scheme(path: Path, faces: list[Annotation]) -> None:
    counts = [(len(face.points), face.image) for face in faces if face.points is not None]
    for usual, _ in Counter(count for count, _ in counts).most_common(1):
        for count, image in counts:
            if count != usual:
                raise InputError(
                    f"{path}: a face of {image} has {count} points, where the others have {usual}"
                )
