"""Writing a picture, in the format that its name ends in."""

from pathlib import Path

import cv2
import numpy as np

from sanlite.errors import InputError
from sanlite.files import write_file

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


def write_picture(path: Path, image: np.ndarray) -> None:
    """Encoded in memory, since cv2.imwrite hides why a write failed."""
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"{path}: a picture's name must end in one of {', '.join(PICTURE_SUFFIXES)}")
    lossy = [cv2.IMWRITE_WEBP_QUALITY, 95] if path.suffix.lower() == ".webp" else []  # its default is slow
    done, encoded = cv2.imencode(path.suffix, image, lossy)
    if not done:
        raise InputError(f"{path}: this format cannot hold {image.shape[1]}x{image.shape[0]} pixels")
    write_file(path, encoded.data)
