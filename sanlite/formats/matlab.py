"""The .mat files of AFLW and COFW. MATLAB counts pixels from 1."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sanlite.errors import InputError, require
from sanlite.formats.annotation import Annotation, make_annotation
from sanlite.formats.paths import Locator
from sanlite.formats.text import fields_of

AFLW_PARTS = ("train", "test", "frontal", "all")
AFLW_TRAIN = 20_000  # the first faces of the file's permutation; the rest are the test set
_COFW_NAMES = [("IsTr", "phisTr", "bboxesTr"), ("IsT", "phisT", "bboxesT")]


def read_mat(path: Path, part: str | None = None, root: Path | None = None) -> list[Annotation]:
    variables = _load(path)
    if "nameList" in variables:
        if part not in AFLW_PARTS:
            raise InputError(
                f"{path} holds AFLW's training and test faces; choose with {path.name}:PART, "
                f"where PART is one of {', '.join(AFLW_PARTS)}"
            )
        with fields_of(str(path), "AFLW's nameList, data, mask_new, bbox and ra"):
            return _aflw(path, variables, part, Locator(path, root))
    for names in _COFW_NAMES:
        if names[0] in variables:
            if part is not None:
                raise InputError(f"{path} is one part of COFW already; leave out ':{part}'")
            with fields_of(str(path), f"COFW's {', '.join(names)}"):
                return _cofw(path, *(variables[name] for name in names))
    raise InputError(f"{path}: expected AFLW's nameList or COFW's IsTr or IsT, got {sorted(variables)}")


def _load(path: Path) -> dict[str, Any]:
    """Each variable as MATLAB shapes it, with a cell array as a flat list."""
    h5py, scipy_io = require("h5py", "eval"), require("scipy.io", "eval")
    try:
        if not h5py.is_hdf5(path):
            arrays = {name: value for name, value in scipy_io.loadmat(path).items() if name[0] != "_"}
            return {name: list(a.ravel()) if a.dtype == object else a for name, a in arrays.items()}
        with h5py.File(path, "r") as file:  # version 7.3
            return {name: _from_hdf5(item) for name, item in file.items() if isinstance(item, h5py.Dataset)}
    except (OSError, ValueError, TypeError, IndexError, scipy_io.matlab.MatReadError) as error:
        raise InputError(f"{path}: not a whole MATLAB file ({error})") from None


def _from_hdf5(dataset: Any) -> Any:
    values = dataset[()].T
    if values.dtype == object:
        return [_from_hdf5(dataset.file[reference]) for reference in values.ravel()]
    if dataset.attrs.get("MATLAB_class") == b"char":
        return np.array([values.astype("<u2").tobytes().decode("utf-16-le")])
    return values


def _aflw(path: Path, variables: dict[str, Any], part: str, locator: Locator) -> list[Annotation]:
    names = variables["nameList"]
    points = variables["data"].astype(np.float64).reshape(len(names), 2, 19).transpose(0, 2, 1) - 1
    visible = variables["mask_new"].reshape(len(names), 19) > 0
    boxes = variables["bbox"].astype(np.float64)[:, [0, 2, 1, 3]] - 1  # stored as x0, x1, y0, y1
    order = variables["ra"].ravel().astype(int) - 1
    chosen = {"train": order[:AFLW_TRAIN], "all": np.arange(len(names))}.get(part, order[AFLW_TRAIN:])
    if part == "frontal":
        inside = ((points >= boxes[:, None, :2]) & (points <= boxes[:, None, 2:])).all(axis=2)
        chosen = chosen[(inside & visible).all(axis=1)[chosen]]
    faces = []
    for index in chosen:
        where, box = f"{path}, face {index + 1}", boxes[index]
        size = float(np.sqrt(abs(np.prod(box[2:] - box[:2]))))
        image = locator.find(names[index].item(), where)
        faces.append(make_annotation(where, image, points[index], visible[index], box, size))
    return faces


def _cofw(path: Path, images: list[np.ndarray], shapes: np.ndarray, boxes: np.ndarray) -> list[Annotation]:
    """COFW's covered points have true positions and count in its benchmark, so its flags are not read."""
    # The images are inside the file. They go to a folder that lasts as long as this process.
    folder = Path(tempfile.mkdtemp(prefix="sanlite-cofw-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    faces = []
    rows = zip(images, shapes.astype(np.float64), boxes.astype(np.float64), strict=True)
    for number, (pixels, shape, (x, y, width, height)) in enumerate(rows, 1):
        image = folder / f"{number:04}.png"
        Image.fromarray(pixels).save(image, compress_level=1)
        box = x - 1, y - 1, x + width - 1, y + height - 1
        faces.append(
            make_annotation(f"{path}, face {number}", image, shape[:58].reshape(2, 29).T - 1, box=box)
        )
    return faces
