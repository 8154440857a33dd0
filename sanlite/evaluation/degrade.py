"""The blur, JPEG, motion blur and occlusion of the landmark-search paper's robustness table.

Its strengths are in pixels of a 256-pixel crop of 1.25 times the face. Every face is resampled to that scale
first, so a setting is equally hard on a thumbnail and on a large photo.
"""

import zlib
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from sanlite.errors import InputError
from sanlite.formats import Annotation
from sanlite.geometry import box_affines, crop, tight_boxes

SETTINGS = (
    *("none", "blur:1", "blur:2", "blur:3"),
    *("jpeg:80", "jpeg:60", "jpeg:40", "jpeg:20"),
    *("motion:5", "motion:10", "occlusion:40"),
)
VIEW = 384  # the paper's 256 with a margin, for the finder and for looser crops
_VIEW_RULE = {"rule": "square", "scale": 1.25 * VIEW / 256}


def standard_view(image: np.ndarray, face: Annotation) -> tuple[np.ndarray, Annotation]:
    """The face at the paper's scale, in the middle of a square image."""
    if face.points is None or not np.ptp(face.points, axis=0).any():
        raise InputError(f"{face.image}: degrading a face takes its landmarks, to know its size")
    affine = box_affines(tight_boxes(face.points), _VIEW_RULE, VIEW)[0]
    step, origin = float(affine[0, 0]), affine[:, 2]
    return crop(image, affine, VIEW, VIEW), replace(
        face,
        points=(face.points - origin) / step,
        box=None if face.box is None else (face.box - np.tile(origin, 2)) / step,
        face_size=face.face_size and face.face_size / step,
    )


def _blur(image: np.ndarray, sigma: float, face: Annotation) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _jpeg(image: np.ndarray, quality: float, face: Annotation) -> np.ndarray:
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, round(quality)])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _motion(image: np.ndarray, length: float, face: Annotation) -> np.ndarray:
    # Half-weight ends keep a streak of even length centred; else the whole face would move half a pixel.
    reach = int(length // 2) + 1
    streak = np.clip(length / 2 + 0.5 - np.abs(np.arange(-reach, reach + 1)), 0, 1)
    return cv2.filter2D(image, -1, streak[None] / streak.sum())


def occluder(face: Annotation, size: float) -> tuple[np.ndarray, np.ndarray]:
    """A box (x0, y0, x1, y1, whole pixels) with sides from half of `size` to `size`, and its colour.

    Its centre lies in the face's tight box. The face's points seed it, so every model meets the same one.
    """
    points = np.asarray(face.points)
    random = np.random.default_rng(zlib.crc32(np.rint(points).astype("<i4").tobytes()))
    centre, sides = random.uniform(points.min(axis=0), points.max(axis=0)), random.uniform(size / 2, size, 2)
    box = np.rint([*centre - sides / 2, *centre + sides / 2]).astype(int)
    return box, random.integers(256, size=3)


def _occlusion(image: np.ndarray, size: float, face: Annotation) -> np.ndarray:
    (x0, y0, x1, y1), colour = occluder(face, size)
    image[y0:y1, x0:x1] = colour
    return image


_KINDS = {"blur": _blur, "jpeg": _jpeg, "motion": _motion, "occlusion": _occlusion}


def degradation(setting: str) -> Callable[[np.ndarray, Annotation], tuple[np.ndarray, Annotation]]:
    """The transform for `evaluate` that a setting such as "blur:2" names. "none" only resamples."""
    if setting == "none":
        return standard_view
    kind, _, strength = setting.partition(":")
    if kind not in _KINDS or not strength.replace(".", "", 1).isdecimal() or not 0 < float(strength) <= 100:
        raise InputError(
            f"unknown degradation {setting!r}; give none, blur:SIGMA, jpeg:QUALITY, motion:LENGTH or "
            "occlusion:SIZE, with a number above 0 and up to 100"
        )

    def degrade(image: np.ndarray, face: Annotation) -> tuple[np.ndarray, Annotation]:
        image, face = standard_view(image, face)
        return _KINDS[kind](image, float(strength), face), face

    return degrade
