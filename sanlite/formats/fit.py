"""Whether labels were made for their images as these are now: at this size, and upright."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sanlite.errors import InputError
from sanlite.formats.annotation import Annotation
from sanlite.image.files import read_header
from sanlite.schemes import scheme_for

_STORED_PIXELS = (
    "so the labels are in the stored pixels, and sanlite's are upright; "
    "turn the labels, or remove the EXIF orientation from the photos"
)


def check_size(image: Path, width: Any, height: Any, where: str) -> None:
    """Compare an image with the size that its labels state, if they state one."""
    try:
        stated = float(width), float(height)
        size, orientation = read_header(image)
    except (TypeError, ValueError):  # a file that is no image is named when it is read
        return
    if all(stated) and stated != size:
        cause = "scale the labels with the image, or correct the size"
        if orientation > 4 and stated == size[::-1]:
            cause = f"its EXIF orientation turns it, {_STORED_PIXELS}"
        raise InputError(
            f"{where}: labelled as {stated[0]:g}x{stated[1]:g}, but {image} is {size[0]}x{size[1]}; {cause}"
        )


def check_upright(path: Path, faces: Sequence[Annotation]) -> None:
    """Where no size tells, the faces do: most of those in turned photos lie on their side or their head."""
    fallen = [face for face in faces if _has_fallen(face) and _is_turned(face.image)]
    if fallen and 2 * len(fallen) > sum(_is_turned(face.image) for face in faces):
        raise InputError(
            f"{path}: the faces are not upright in photos that an EXIF orientation turns, "
            f"such as {fallen[0].image}, {_STORED_PIXELS}"
        )


def _has_fallen(face: Annotation) -> bool:
    # Fewer points may well be in a scheme of the user's own.
    if face.points is None or len(face.points) < 68 or not (eyes := scheme_for(len(face.points)).eyes):
        return False
    if face.visible is not None and not face.visible[list(eyes)].all():
        return False
    across, down = (face.points[eyes[1]] - face.points[eyes[0]]).tolist()
    return bool(across < abs(down))


def _is_turned(image: Path) -> bool:
    try:
        return read_header(image)[1] > 2
    except InputError:
        return False
