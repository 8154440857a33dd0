"""A picture in each layout that is read in place."""

import cv2
import numpy as np


def nv12(bgr):
    pixels, height = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), len(bgr)
    pixels[height:] = pixels[height:].reshape(2, -1).T.reshape(height // 2, -1)
    return pixels


def padded(array):
    """The same values, with room between the rows."""
    return np.concatenate([array, array[:, :6]], axis=1)[:, :-6]


#: From a BGR picture of even sides to an array, and its `channels`.
LAYOUTS = {
    "bgr": (np.copy, "bgr"),
    "rgb": (lambda a: a[..., ::-1].copy(), "rgb"),
    "bgra": (lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2BGRA), "bgr"),
    "rgba": (lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2RGBA), "rgb"),
    "gray": (lambda a: a[..., 1].copy(), "bgr"),
    "reversed": (lambda a: a[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1], "bgr"),
    "turned": (lambda a: np.rot90(np.rot90(a).copy(), -1), "bgr"),
    "every second pixel": (lambda a: np.repeat(a, 2, 1)[:, ::2], "bgr"),
    "every third pixel": (lambda a: np.repeat(a, 3, 1)[:, ::3], "bgr"),
    "planes": (lambda a: np.moveaxis(np.moveaxis(a, 2, 0).copy(), 0, 2), "bgr"),
    "nv12": (nv12, "nv12"),
    "padded nv12": (lambda a: padded(nv12(a)), "nv12"),
    "i420": (lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2YUV_I420), "i420"),
    "yuyv": (lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2YUV_YUYV), "yuyv"),
}
_CODES = {
    "rgb": cv2.COLOR_RGB2BGR,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "i420": cv2.COLOR_YUV2BGR_I420,
    "yuyv": cv2.COLOR_YUV2BGR_YUYV,
}


def in_layout(bgr, name):
    """The array, its `channels`, and the BGR that OpenCV converts it to."""
    make, channels = LAYOUTS[name]
    array = make(bgr)
    if channels == "bgr":
        return array, channels, cv2.cvtColor(array, cv2.COLOR_GRAY2BGR) if array.ndim == 2 else bgr
    return array, channels, cv2.cvtColor(array, _CODES[channels])
