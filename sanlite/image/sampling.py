"""`geometry.crop` of a frame in any layout, with OpenCV. Only what the crop needs is converted."""

import cv2
import numpy as np

from sanlite import geometry
from sanlite.image.frame import HostFrame, YuvFrame, to_bgr


def crop_frame(
    frame: HostFrame, affine: np.ndarray, width: int, height: int, out: np.ndarray | None = None
) -> np.ndarray:
    """A BGR crop, black outside the frame, into `out` if given."""
    if not isinstance(frame, YuvFrame):
        return _crop_array(frame, affine, width, height, out)
    down, across = frame.shifts  # a colour sample lies midway between the pixels that share it
    halved = (affine - [[0, 0, across / 2], [0, 0, down / 2]]) / [[1 + across], [1 + down]]
    colours = [_crop_array(plane, halved, width, height, outside=128) for plane in (frame.u, frame.v)]
    return cv2.transform(
        cv2.merge([_crop_array(frame.y, affine, width, height), *colours]), frame.matrix, out
    )


def _crop_array(
    array: np.ndarray,
    affine: np.ndarray,
    width: int,
    height: int,
    out: np.ndarray | None = None,
    outside: int = 0,
) -> np.ndarray:
    step_x, _, x, _, step_y, y = numbers = affine.ravel().tolist()
    misfit = abs(step_x * width - array.shape[1]) + abs(step_y * height - array.shape[0])
    whole = misfit + abs(2 * x + 1 - step_x) + abs(2 * y + 1 - step_y) < 0.01 and min(step_x, step_y) >= 1
    if not array.flags.c_contiguous:  # OpenCV would copy all of it
        left, top, right, bottom = geometry.clip_to_frame(
            array.shape, *geometry.crop_bounds(numbers, width, height)
        )
        array, affine = array[top : bottom or 1, left : right or 1], affine - [[0, 0, left], [0, 0, top]]
        array = to_bgr(array) if array.ndim == 3 else array
    if whole:
        return geometry.shrink(array, width, height, out)
    return geometry.crop(array, affine, width, height, out, outside)
