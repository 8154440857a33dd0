"""The work on one image, the same in a thread, a process and a Ray actor."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from sanlite.analysis.alignment import align
from sanlite.analysis.camera import camera_matrix
from sanlite.analysis.draw import draw
from sanlite.analysis.values import to_json
from sanlite.detector import Detector
from sanlite.errors import BundleError, InputError
from sanlite.faces import Faces
from sanlite.files import checksum
from sanlite.formats.pictures import PICTURE_SUFFIXES, write_picture
from sanlite.formats.record import Record
from sanlite.image.files import Photo
from sanlite.jobs.inputs import ImageTask
from sanlite.model.bundle import DEFAULT_MODEL, Bundle, open_bundle, open_finder

# OpenCV, ONNX Runtime, PyTorch and CUDA each say it in their own words, and none raises MemoryError.
_NO_MEMORY = re.compile(r"bad.alloc|(failed to|can't|cannot) allocate|out.of.memory", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """What to do with each image. It is all that a worker needs to be sent."""

    settings: dict[str, Any]  # the Detector's
    landmarks: Sequence[int] | None = None
    drawings: Path | None = None
    crops: Path | None = None
    extras: Sequence[str] = ()  # as `to_json` takes them
    field_of_view: float = 60.0
    digests: dict[str, str] = field(default_factory=dict)  # of `bundles`, as the job began

    def bundles(self) -> dict[str, Bundle]:
        model = open_bundle(self.settings.get("model", DEFAULT_MODEL))
        return {"model": model, "finder": open_finder(self.settings.get("finder"), model)}

    def detector(self) -> Detector:
        """A worker may start hours into a job, or on another machine, so its weights are checked."""
        for role, bundle in self.bundles().items():
            if self.digests.get(role, bundle.digest) != bundle.digest:
                raise BundleError(f"{bundle.folder} does not hold the weights that the job began with")
        return Detector(**self.settings)

    def drawing(self, task: ImageTask) -> Path | None:
        if self.drawings is None:
            return None
        return self.drawings / (
            task.name if task.name.lower().endswith(PICTURE_SUFFIXES) else f"{task.name}.jpg"
        )

    def crop(self, task: ImageTask, face: int) -> Path:
        """Named by all of the image's name, which no other image has."""
        return Path(self.crops or "", f"{task.name}.face{face + 1}.png")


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
        photo, crc = Photo(task.path), checksum(task.path)
        faces = detector.predict(photo, landmarks=request.landmarks)
    except InputError as error:
        if error.__cause__ and _is_out_of_memory(error.__cause__):
            raise MemoryError from error
        return ImageOutcome(task, str(error))
    if request.crops:
        _write_crops(request, task, photo, faces)
    if drawing := request.drawing(task):
        write_picture(drawing, draw(photo, faces))
    camera = camera_matrix(photo.width, photo.height, request.field_of_view)
    encoded = to_json(faces, *request.extras, camera=camera)
    return ImageOutcome(task, Record(task.path, photo.width, photo.height, encoded), crc)


def _write_crops(request: Request, task: ImageTask, photo: Photo, faces: Faces) -> None:
    for index, crop in enumerate(align(photo, faces)):
        write_picture(request.crop(task, index), crop)
    for stale in takewhile(Path.exists, (request.crop(task, index) for index in count(len(faces)))):
        stale.unlink()  # left by an earlier run, which found more faces


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))
