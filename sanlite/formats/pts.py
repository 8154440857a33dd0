"""300-W's .pts files: one face a file, in 1-based pixels, beside an image of the same stem."""

import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sanlite.errors import InputError
from sanlite.files import write_file
from sanlite.formats.annotation import Annotation, make_annotation
from sanlite.formats.paths import COMPANIONS, walk
from sanlite.formats.text import numbers, read_lines
from sanlite.image import IMAGE_SUFFIXES

_HEADER = re.compile(r"(version|n_points)\s*:?\s*(\S+)", re.IGNORECASE)
_FURTHER_FACE = re.compile(r"(.+)\.face(\d+)", re.DOTALL)


def read_pts(path: str | Path) -> np.ndarray:
    """The file's points as (K, 2) float32, 0-based. The header and the braces may be absent."""
    declared = None
    fields: list[str] = []
    lines = list(read_lines(Path(path)))
    for where, line in lines:
        pair = line.strip("{}").split()
        if line[0].isalpha() and (header := _HEADER.fullmatch(line.rstrip("{ \t"))):
            if header[1].lower() == "n_points":
                declared = numbers([header[2]], where)[0]
        elif len(pair) == 2:
            fields += pair
        elif pair:
            raise InputError(f"{where}: expected 'x y', got {line[:60]!r}")
    points = np.array(numbers(fields, str(path))).reshape(-1, 2)
    if declared not in (None, len(points)):
        raise InputError(f"{path}: the header says {declared:g} points, but the file holds {len(points)}")
    if not len(points):
        raise InputError(f"{path}: the file holds no points")
    if any("{" in line for _, line in lines[:4]) and "}" not in lines[-1][1]:
        raise InputError(f"{path}: the closing brace is missing, so the file may be cut off")
    return (points - 1).astype(np.float32)


def pts_text(points: ArrayLike) -> str:
    rows = [f"{x + 1:.3f} {y + 1:.3f}\n" for x, y in np.asarray(points).tolist()]
    return f"version: 1\nn_points: {len(rows)}\n{{\n{''.join(rows)}}}\n"


def write_pts(path: str | Path, points: ArrayLike) -> None:
    """Write 0-based (K, 2) points in the format's 1-based pixels."""
    write_file(path, pts_text(points))


def images_by_stem(folder: Path) -> dict[str, list[str]]:
    """The folder's images under each name that a .pts file may take: the stem, and the whole name.

    An image may have any suffix, or none. Where files share a stem, one with a usual suffix has it.
    """
    usual: dict[str, list[str]] = {}
    other: dict[str, list[str]] = {}
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if not os.path.isdir(entry))
    names = [name for name in names if not name.lower().endswith((*COMPANIONS, ".txt"))]
    for name in names:
        stem, suffix = os.path.splitext(name)
        (usual if suffix.lower() in IMAGE_SUFFIXES else other).setdefault(stem, []).append(name)
    return other | usual | {name: [name] for name in names}


def unique_stems(folder: Path) -> dict[str, str]:
    """The stem of each image whose .pts files, if named by it, could be no other image's."""
    images = images_by_stem(folder)
    taken = {further[1] for stem in images if (further := _FURTHER_FACE.fullmatch(stem))}
    stems = {name: os.path.splitext(name)[0] for names in images.values() for name in names}
    return {name: stem for name, stem in stems.items() if images[stem] == [name] and stem not in taken}


def pts_name(stem: str, face: int) -> str:
    """photo.pts, then photo.face2.pts and so on. photo_2.pts could belong to another image."""
    return f"{stem}.pts" if face == 0 else f"{stem}.face{face + 1}.pts"


def read_pts_file(path: Path, root: Path | None = None) -> list[Annotation]:
    return _with_images(path.parent, [path.name], root or path.parent)


def read_pts_folder(folder: Path, root: Path | None = None) -> list[Annotation]:
    """Every .pts file under `folder`. Images are beside them, or at the same place under `root`."""
    faces = []
    for parent, names in walk(folder):
        if labels := [name for name in names if name.lower().endswith(".pts")]:
            faces += _with_images(parent, labels, root / parent.relative_to(folder) if root else parent)
    return faces


def _with_images(folder: Path, names: list[str], image_folder: Path) -> list[Annotation]:
    images = images_by_stem(image_folder)
    faces = []
    for name in names:
        path, stem, face = folder / name, name[:-4], 0
        if stem not in images and (further := _FURTHER_FACE.fullmatch(stem)):
            stem, face = further[1], int(further[2])
        found = images.get(stem)
        if not found:
            raise InputError(f"{path}: found no image named {stem!r} in {image_folder}")
        if len(found) > 1:
            raise InputError(f"{path}: it could label {' or '.join(found)}; name it like {found[0]}.pts")
        faces.append(
            ((f"{stem}.pts", face), make_annotation(str(path), image_folder / found[0], read_pts(path)))
        )
    return [annotation for _, annotation in sorted(faces, key=lambda pair: pair[0])]
