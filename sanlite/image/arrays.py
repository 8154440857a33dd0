"""Arrays, camera buffers and a video decoder's pictures as frames, on the caller's own memory."""

from typing import Any

import numpy as np

from sanlite.errors import InputError
from sanlite.image.depth import to_bytes
from sanlite.image.frame import BT601, DeviceFrame, HostFrame, YuvFrame, yuv_matrix

MAX_PIXELS = 160_000_000
MAX_SIDE = 32_000  # OpenCV 4 warps with 16-bit coordinates
LIMIT = f"the limit is {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} pixels a side"

#: The shape of each YUV layout's array, as OpenCV has it.
YUV_LAYOUTS = {"nv12": "(H * 3 / 2, W)", "i420": "(H * 3 / 2, W)", "yuyv": "(H, W, 2)"}
#: FFmpeg's names for the layouts that are read in place.
_VIDEO_LAYOUTS = {"nv12", "yuyv422", *(f"yuv{j}{n}p" for j in ("", "j") for n in (420, 422, 440, 444))}


def check_shape(shape: tuple[int, ...], name: str) -> int:
    """Refuse what is no image, and give the number of channels."""
    depth = shape[2] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or depth not in (1, 3, 4):
        hint = ""
        if len(shape) == 3 and shape[0] in (1, 3, 4):
            hint = "; this looks channels-first, so move the channels last"
        elif len(shape) == 4:
            hint = "; for several images use predict_batch"
        elif depth == 2:
            hint = "; for a camera's YUYV buffer pass channels='yuyv'"
        raise InputError(f"{name} has shape {shape}; expected (H, W) or (H, W, C) with C = 1, 3 or 4{hint}")
    height, width = shape[:2]
    if not height or not width:
        raise InputError(f"{name} is empty, of shape {shape}; expected at least one pixel")
    if height > MAX_SIDE or width > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(f"{name}: the image is too large, {width}x{height}; {LIMIT}")
    return depth


def from_array(array: np.ndarray, channels: str, name: str = "the array") -> HostFrame:
    if channels in YUV_LAYOUTS:
        return _from_yuv(array, channels, *_yuv_size(array.shape, array.dtype, channels, name))
    depth = check_shape(array.shape, name)
    if depth == 4:  # alpha is ignored, and may have a range of its own
        array = array[..., :3]
    if array.dtype != np.uint8:
        array = to_bytes(array, name)
    if depth == 1:
        return np.broadcast_to(np.atleast_3d(array), (*array.shape[:2], 3))
    return array[..., ::-1] if channels == "rgb" else array


def _yuv_size(shape: tuple[int, ...], dtype: np.dtype, layout: str, name: str) -> tuple[int, int]:
    """The height and width of the picture in a camera's buffer."""
    if layout == "yuyv":
        fits = shape[2:] == (2,)
    else:
        fits = len(shape) > 1 and shape[2:] in ((), (1,)) and shape[0] % 3 == 0
    if not fits or shape[1] % 2 or dtype != np.uint8:
        wanted = f"{layout} is uint8 of shape {YUV_LAYOUTS[layout]}, with an even W"
        raise InputError(f"{name} is {dtype} of shape {shape}; {wanted}")
    size = shape[0] if layout == "yuyv" else shape[0] // 3 * 2, shape[1]
    check_shape(size, name)
    return size


def _from_yuv(array: np.ndarray, layout: str, height: int, width: int) -> YuvFrame:
    if layout == "yuyv":
        return YuvFrame(array[..., 0], array[:, ::2, 1], array[:, 1::2, 1], BT601)
    array = array.reshape(-1, width)
    if layout == "nv12":
        return YuvFrame(array[:height], array[height:, ::2], array[height:, 1::2], BT601)
    u, v = array[height:].reshape(2, height // 2, width // 2)
    return YuvFrame(array[:height], u, v, BT601)


def from_video(picture: Any) -> HostFrame:
    """The frame of an `av.VideoFrame`, as it is stored: not turned upright."""
    name, height, width = "the video frame", picture.height, picture.width
    check_shape((height, width), name)
    layout = picture.format
    if layout.name.startswith("gray16"):  # sensors fill these as they fill a 16-bit PNG
        return from_array(picture.to_ndarray(), "bgr", name)
    if layout.is_rgb and layout.components[0].bits == 16:
        return from_array(picture.to_ndarray(format="rgb48le"), "rgb", name)
    if layout.is_rgb or layout.has_palette or layout.name.startswith("gray"):
        return from_array(picture.to_ndarray(format="bgr24"), "bgr", name)
    if layout.name not in _VIDEO_LAYOUTS or picture.planes[0].line_size < 0:  # PyAV misreads bottom-up planes
        picture = picture.reformat(format="nv12" if layout.name == "yuv420p" else "yuv420p")
    layout = picture.format.name
    rows = [np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in picture.planes]
    half = (width + 1) // 2
    if layout == "yuyv422":
        planes = [rows[0][:, : 2 * width : 2], rows[0][:, 1 : 4 * half : 4], rows[0][:, 3 : 4 * half : 4]]
    elif layout == "nv12":
        planes = [rows[0][:, :width], rows[1][:, : 2 * half : 2], rows[1][:, 1 : 2 * half : 2]]
    else:
        planes = [pixels[:, : plane.width] for pixels, plane in zip(rows, picture.planes, strict=True)]
    y, u, v = planes
    return YuvFrame(y, u, v, yuv_matrix(picture.colorspace, picture.color_range == 2 or "j" in layout))


def from_device(source: Any, channels: str) -> DeviceFrame:
    name, described = "the CUDA array", source.__cuda_array_interface__
    shape, dtype = tuple(described["shape"]), np.dtype(described["typestr"])
    if channels in YUV_LAYOUTS:
        (height, width), depth = _yuv_size(shape, dtype, channels, name), 2 if channels == "yuyv" else 1
    else:
        depth, (height, width) = check_shape(shape, name), shape[:2]
    if dtype != np.uint8:
        raise InputError(f"{name} has dtype {dtype}; expected uint8")
    given = described.get("strides") or (width * depth, depth, 1)
    strides = (given[0], given[1], given[2] if depth > 1 else 0)
    if channels == "i420" and given[0] != width * given[1]:  # two rows of colour share a row of the array
        raise InputError(f"{name} has padded rows, which i420 cannot have; make it contiguous, or pass nv12")
    pointer, stream = int(described["data"][0]), described.get("stream")
    return DeviceFrame(pointer, (height, width, 3), strides, channels, stream, source)
