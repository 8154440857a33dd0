"""The work on one image, the same in a thread, a process and a Ray actor."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sanlite.analysis.draw import draw
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.files import checksum
from sanlite.formats.pictures import PICTURE_SUFFIXES, write_picture
from sanlite.formats.record import Record, compact_json, face_records
from sanlite.image import read_image
from sanlite.jobs.inputs import ImageTask

# OpenCV, ONNX Runtime, PyTorch and CUDA each say it in their own words, and none raises MemoryError.
_NO_MEMORY = re.compile(r"bad.alloc|(failed to|can't|cannot) allocate|out.of.memory", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """What to do with each image. It is all that a worker needs to be sent."""

    settings: dict[str, Any]  # the Detector's
    landmarks: Sequence[int] | None = None
    drawings: Path | None = None

    def drawing(self, task: ImageTask) -> Path | None:
        if self.drawings is None:
            return None
        return self.drawings / (
            task.name if task.name.lower().endswith(PICTURE_SUFFIXES) else f"{task.name}.jpg"
        )


class ImageOutcome(NamedTuple):
    """A record, or the reason why this file gave none."""

    task: ImageTask
    result: Record | str
    checksum: int | None = None  # of the file that the record is for


def label(detector: Detector, request: Request, task: ImageTask) -> ImageOutcome:
    """A bad file is an outcome. Any other failure, such as a full disk, is raised and stops the job."""
    special = os.path.exists(task.path) and not (os.path.isfile(task.path) or os.path.isdir(task.path))
    if special:  # reading a pipe could wait for ever
        return ImageOutcome(task, f"cannot read {task.path}: not a regular file")
    try:
        return _label(detector, request, task)
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        return ImageOutcome(task, f"{task.path}: out of memory; shrink it, or try fewer --workers")


def _label(detector: Detector, request: Request, task: ImageTask) -> ImageOutcome:
    try:
        image, crc = read_image(task.path), checksum(task.path)
    except InputError as error:
        if error.__cause__ and _is_out_of_memory(error.__cause__):
            raise MemoryError from error
        return ImageOutcome(task, str(error))
    faces = detector.predict(image, landmarks=request.landmarks)
    if drawing := request.drawing(task):
        write_picture(drawing, draw(image, faces))
    record = Record(task.path, image.shape[1], image.shape[0], compact_json(face_records(faces)))
    return ImageOutcome(task, record, crc)


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))
