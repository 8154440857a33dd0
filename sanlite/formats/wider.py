"""WIDER FACE's ground truth: for each photo its path, a count, then a line a box."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from sanlite.errors import InputError
from sanlite.formats.paths import Locator
from sanlite.formats.text import NUMBER, numbers, read_lines

_INVALID = 7  # x y w h blur expression illumination invalid occlusion pose


@dataclass(frozen=True, eq=False)
class Scene:
    """A photo with all its faces: `boxes` (N, 4) as x0, y0, x1, y1, and which of them are `valid`."""

    image: Path
    boxes: np.ndarray
    valid: np.ndarray


def is_wider(path: Path) -> bool:
    """Whether this is a text list whose second line is a count, which no list of faces has."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    lines = list(islice(read_lines(path), 2))
    return len(lines) > 1 and lines[1][1].isdecimal()


def read_wider(path: str | Path, root: Path | None = None) -> list[Scene]:
    """Boxes that are flagged invalid, or have no area, are kept with `valid` false."""
    path = Path(path)
    lines = list(read_lines(path))
    locator = Locator(path, root)
    scenes = []
    at = 0
    while at < len(lines):
        where, name = lines[at]
        if at + 1 == len(lines) or not lines[at + 1][1].isdecimal():
            raise InputError(f"{where}: expected an image and then its count of faces, got {name[:60]!r}")
        count = int(lines[at + 1][1])
        rows = [_row(*line) for line in lines[at + 2 : at + 2 + count]]
        if len(rows) < count:
            raise InputError(f"{where}: the file ends after {len(rows)} of this image's {count} boxes")
        at += 2 + count
        if not count and at < len(lines) and all(map(NUMBER.fullmatch, lines[at][1].split())):
            at += 1  # the line of zeros that stands for no face
        table = np.array(rows, np.float32).reshape(-1, 5)
        boxes = np.concatenate([table[:, :2], table[:, :2] + table[:, 2:4]], axis=1)
        valid = (table[:, 2:4] > 0).all(axis=1) & (table[:, 4] == 0)
        scenes.append(Scene(locator.find(name, where), boxes, valid))
    if not scenes:
        raise InputError(f"{path}: the file lists no images")
    return scenes


def _row(where: str, line: str) -> list[float]:
    fields = line.split()
    if len(fields) not in (4, 10):
        raise InputError(f"{where}: expected 'x y w h' with six attributes or none, got {line[:60]!r}")
    values = numbers(fields, where)
    return [*values[:4], values[_INVALID] if values[4:] else 0]
