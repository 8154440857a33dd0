"""From whatever a caller holds to a frame; frame.py says what that is."""

from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from sanlite.errors import InputError
from sanlite.image.arrays import MAX_SIDE, YUV_LAYOUTS, from_array, from_device, from_video
from sanlite.image.decoding import from_pillow
from sanlite.image.files import IMAGE_SUFFIXES, is_encoded, read_image
from sanlite.image.frame import DeviceFrame, Frame, YuvFrame, rearranged

__all__ = ["IMAGE_SUFFIXES", "MAX_SIDE", "DeviceFrame", "Frame", "load_image", "read_image"]

CHANNELS = ("bgr", "rgb", *YUV_LAYOUTS)
_WANTED = "a path, encoded bytes, an open file, a PIL image, or an array of shape (H, W) or (H, W, 1, 3 or 4)"


def load_image(source: Any, channels: str = "bgr") -> Frame:
    """The frame of a path, encoded bytes, a PIL image, a PyAV frame, an array or a tensor.

    `channels` is the layout of an array or tensor; the others know their own. Bytes in an array are not
    copied, so never write to the result.
    """
    if channels not in CHANNELS:
        raise InputError(f"channels is {channels!r}; expected one of {', '.join(CHANNELS)}")
    if type(source) is np.ndarray:
        return from_array(source, channels)
    if isinstance(source, YuvFrame | DeviceFrame):
        return source
    if is_encoded(source):
        return read_image(source)
    if isinstance(source, Image.Image):
        return from_pillow(source, getattr(source, "filename", "") or "the PIL image")
    if type(source).__module__ == "av.video.frame":  # by name, since importing PyAV is slow
        frame, quarters = from_video(source), round(source.rotation / 90)
        return rearranged(frame, partial(np.rot90, k=quarters)) if quarters else frame
    if source is None:
        raise InputError(f"the image is None, as from a cv2.imread that failed; expected {_WANTED}")
    if getattr(source, "requires_grad", False):  # a tensor that records gradients gives no array
        source = source.detach()
    if hasattr(source, "__cuda_array_interface__"):
        return from_device(source, channels)
    if not hasattr(source, "__array__"):
        raise InputError(f"the image is a {type(source).__name__}; expected {_WANTED}")
    try:
        array = np.asarray(source)
    except TypeError as error:
        raise InputError(f"cannot read the {type(source).__name__} as an array: {error}") from error
    return from_array(array, channels)
