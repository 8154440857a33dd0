"""From whatever a caller holds to a frame: an upright uint8 (H, W, 3) BGR array, or one on a GPU."""

import io
import os
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import cv2
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from sanlite.errors import InputError
from sanlite.files import StrPath

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".hif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 160_000_000
MAX_SIDE = 32_000  # OpenCV 4 warps with 16-bit coordinates

# Named, because some of Pillow's other readers hand the file to an outside program.
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF"]
with suppress(ImportError):  # a packaged app may leave it out, as its wheels are under the GPL
    from pillow_heif import register_heif_opener

    register_heif_opener()
    _FORMATS.append("HEIF")

_BITS, _ORIENTATION, _PLANAR = 0x0102, 0x0112, 0x011C  # TIFF and EXIF tags
_16_BIT_COLOUR = re.compile(r"(RGB[AXa]?|LA);16")  # Pillow's names for such pixels in a file
# EXIF orientations 5 to 8 are transposed. Then come these flips: 1 left to right, 0 upside down, -1 both.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
_TO_BGR = {
    (1, "bgr"): cv2.COLOR_GRAY2BGR,
    (1, "rgb"): cv2.COLOR_GRAY2BGR,
    (3, "rgb"): cv2.COLOR_RGB2BGR,
    (4, "bgr"): cv2.COLOR_BGRA2BGR,
    (4, "rgb"): cv2.COLOR_RGBA2BGR,
}
_WANTED = "a path, encoded bytes, a PIL image, or an array of shape (H, W) or (H, W, 1, 3 or 4)"
_LIMIT = f"the limit is {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} pixels a side"
_END_MARKER = b"\xff\xd9"  # of a JPEG
_BAND_PIXELS = 1 << 17


@dataclass(frozen=True)
class DeviceFrame:
    """A uint8 (H, W, 3) image in CUDA memory, as `__cuda_array_interface__` describes it."""

    ptr: int
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]  # bytes; the last is 0 for a gray image
    channels: str  # "bgr" or "rgb"
    stream: int | None  # the producer's stream, to wait for; None where it names none
    owner: object  # keeps the memory alive


Frame = np.ndarray | DeviceFrame


def load_image(source: Any, channels: str = "bgr") -> Frame:
    """The frame of a path, encoded bytes, a PIL image, an array or a tensor.

    `channels` is the order in an array or tensor; the others know their own. An array that is a frame already
    comes back as it is, so never write to the result.
    """
    if channels not in ("bgr", "rgb"):
        raise InputError(f"channels is {channels!r}; expected 'bgr' or 'rgb'")
    if type(source) is np.ndarray:
        return _from_array(source, channels)
    if isinstance(source, DeviceFrame):
        return source
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode(io.BytesIO(source), f"the {len(source)} bytes given")
    if isinstance(source, Image.Image):
        return _from_pillow(source, getattr(source, "filename", "") or "the PIL image")
    if source is None:
        raise InputError(f"the image is None, as from a cv2.imread that failed; expected {_WANTED}")
    if getattr(source, "requires_grad", False):  # a tensor that records gradients gives no array
        source = source.detach()
    if hasattr(source, "__cuda_array_interface__"):
        return _from_device(source, channels)
    if not hasattr(source, "__array__"):
        raise InputError(f"the image is a {type(source).__name__}; expected {_WANTED}")
    try:
        array = np.asarray(source)
    except TypeError as error:
        raise InputError(f"cannot read the {type(source).__name__} as an array: {error}") from error
    return _from_array(array, channels)


def on_host(frame: Frame, reader: str) -> np.ndarray:
    """The frame, for a `reader` that works on the CPU."""
    if not isinstance(frame, np.ndarray):
        raise InputError(
            f"the image is in GPU memory, but {reader} reads the host's here: copy it there, "
            "or predict with backend='tensorrt' or 'torch' and device='cuda'"
        )
    return frame


def read_image(path: StrPath) -> np.ndarray:
    """Decode an image file, whatever its extension, to upright uint8 BGR."""
    try:
        with open(path, "rb") as file:
            return _decode(file, os.fspath(path))
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}") from error


def _decode(file: IO[bytes], name: str) -> np.ndarray:
    try:
        # Pillow warns from 89 megapixels, which cameras pass. Our own limit applies before any decoding.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: the image is too large; {_LIMIT}") from error
    except UnidentifiedImageError as error:
        raise InputError(f"cannot decode {name}: {_why_not_opened(file)}") from error
    except Exception as error:  # on a damaged file, Pillow's readers raise errors of many types
        raise InputError(f"cannot decode {name}: {error}") from error
    if _is_16_bit_colour(image, name):
        return _decode_16_bit_colour(image, name)
    if isinstance(image, JpegImageFile):
        _forgive_missing_end_marker(image)
    # With no tile to decode, Pillow would take our empty array for the picture.
    return _from_pillow(image, name, in_place=isinstance(image, JpegImageFile) and bool(image.tile))


def _why_not_opened(file: IO[bytes]) -> str:
    """Pillow raises one error both for a file of no known format and for one that its reader gave up on."""
    file.seek(0)
    start = file.read(16)
    for kind in _FORMATS:
        accepts = Image.OPEN[kind][1]
        if accepts and accepts(start):
            if kind == "TIFF":
                return (
                    "a TIFF of floats (only 32-bit gray is read), or a damaged one; save it in 8 or 16 bits"
                )
            return f"a damaged {kind} file, or a variant that Pillow does not read"
    return f"not an image ({', '.join(_FORMATS)})" if start else "empty"


def _is_16_bit_colour(image: ImageFile.ImageFile, name: str) -> bool:
    if image.format == "PPM":
        return image.tile[0].args == ("RGB", 65535)
    tags = getattr(image, "tag_v2", {})
    if tags.get(_PLANAR) != 2:
        return any(_16_BIT_COLOUR.search(str(tile.args)) for tile in image.tile[:1])
    # A TIFF in planes. OpenCV scrambles these, and so does Pillow unless they are compressed.
    if tags.get(_BITS, ())[:2] == (16, 16) and image.info["compression"] == "raw":
        raise InputError(
            f"cannot decode {name}: a 16-bit TIFF with a plane for each colour; save it interleaved"
        )
    return False


def _decode_16_bit_colour(image: ImageFile.ImageFile, name: str) -> np.ndarray:
    """Pillow would keep the top 8 bits, where a 10-bit sensor has only two."""
    _check_shape((image.height, image.width), name)
    assert image.fp
    image.fp.seek(0)
    pixels = cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise InputError(f"cannot decode {name}: a damaged or cut-off 16-bit {image.format} file")
    return _from_array(pixels, "bgr", name)


def _forgive_missing_end_marker(image: JpegImageFile) -> None:
    """The decoder reads 8 bytes ahead unless it meets that marker, so it is given 8 bytes of filling.

    Adding the marker itself would make it fill any cut-off picture with gray, and report nothing.
    A progressive file gives no picture without the marker, so it gets one if its last scan is whole.
    """
    file = image.fp
    assert file

    def endings() -> Iterator[bytes]:
        if not image.info.get("progressive"):
            yield b"\xff\x00" * 8
        elif _last_scan_is_whole(file):
            yield _END_MARKER

    ending = endings()
    image.load_read = lambda size: file.read(size) or next(ending, b"")  # type: ignore[method-assign, assignment]


def _last_scan_is_whole(file: IO[bytes]) -> bool:
    """Whether the file ends in a scan of the finest detail, which further bytes would not change."""
    file.seek(0)
    content = file.read().rstrip(b"\xff")
    scan = content[content.rindex(b"\xff\xda") :]
    end = int.from_bytes(scan[2:4], "big") + 2  # of its header, which closes with its last frequency and bit
    if len(scan) < end or scan[end - 2] != 63 or scan[end - 1] & 15 or b"\xff\xc4" in scan:
        return False  # a coarser scan, or one that is followed by the next one's Huffman table
    first, second = (
        zlib.crc32(Image.open(io.BytesIO(content + filling + _END_MARKER), formats=["JPEG"]).tobytes())
        for filling in (b"", b"\x55" * 64)
    )
    return first == second


def _from_pillow(image: Image.Image, name: str, in_place: bool = False) -> np.ndarray:
    _check_shape((image.height, image.width), name)
    try:
        pixels = _load_in_place(image) if in_place and image.mode == "RGB" else _load_and_copy(image)
        orientation = _orientation(image)  # after loading, which turns a TIFF upright itself
    except MemoryError:  # no fault of the file
        raise
    except Exception as error:
        raise InputError(f"cannot decode {name}: {error}") from error
    frame = _from_array(pixels, "bgr", name)
    # Pillow's `exif_transpose` takes twice as long, and fails on tags that it cannot write back.
    if orientation in (5, 6, 7, 8):
        frame = cv2.transpose(frame)
    return cv2.flip(frame, _FLIPS[orientation], frame) if orientation in _FLIPS else frame


def _load_in_place(image: Image.Image) -> np.ndarray:
    """Decode a JPEG into an array of ours, then pack its pixels from four bytes to three in that array.

    Filling Pillow's own memory and copying out of it takes twice the time, and nearly twice the memory.
    """
    width, height = image.size
    rgbx = np.zeros((height, width, 4), np.uint8)
    image.im = Image.frombuffer("RGBX", image.size, rgbx, "raw", "RGBX", 0, 1).im
    image.load()
    frame = np.ndarray((height, width, 3), np.uint8, rgbx)
    rows = _BAND_PIXELS // width
    for top in range(0, height, rows):  # a band is written only over rows that have been read
        frame[top : top + rows] = cv2.cvtColor(rgbx[top : top + rows], cv2.COLOR_RGBA2BGR)
    return frame


def _load_and_copy(image: Image.Image) -> np.ndarray:
    image.load()
    if image.mode[0] in "IF":  # gray of 16 or 32 bits, which `convert` would clip
        return np.asarray(image)
    if image.mode not in ("RGB", "RGBA"):
        image = image.convert("RGBA" if image.mode == "P" else "RGB")
    # In bands that stay in the cache: at once, `tobytes` would hold two more copies of a large photo.
    width, height = image.size
    frame = np.empty((height, width, 3), np.uint8)
    rows = _BAND_PIXELS // width
    for top in range(0, height, rows):
        band = image.crop((0, top, width, min(top + rows, height))).tobytes("raw", "BGR")
        frame[top : top + rows] = np.frombuffer(band, np.uint8).reshape(-1, width, 3)
    return frame


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(_ORIENTATION, 1)
    except (SyntaxError, struct.error):  # damaged EXIF: a viewer shows the pixels as they are stored
        return 1


def _check_shape(shape: tuple[int, ...], name: str) -> int:
    """Refuse what is no image, and give the number of channels."""
    depth = shape[2] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or depth not in (1, 3, 4):
        hint = ""
        if len(shape) == 3 and shape[0] in (1, 3, 4):
            hint = "; this looks channels-first, so move the channels last"
        elif len(shape) == 4:
            hint = "; for several images use predict_batch"
        raise InputError(f"{name} has shape {shape}; expected (H, W) or (H, W, C) with C = 1, 3 or 4{hint}")
    height, width = shape[:2]
    if not height or not width:
        raise InputError(f"{name} is empty, of shape {shape}; expected at least one pixel")
    if height > MAX_SIDE or width > MAX_SIDE or height * width > MAX_PIXELS:
        raise InputError(f"{name}: the image is too large, {width}x{height}; {_LIMIT}")
    return depth


def _from_array(array: np.ndarray, channels: str, name: str = "the array") -> np.ndarray:
    depth = _check_shape(array.shape, name)
    if array.dtype != np.uint8:
        if depth == 4:  # alpha may have a range of its own
            array, depth = array[..., :3], 3
        array = _to_bytes(array, name)
    array = np.ascontiguousarray(array)
    conversion = _TO_BGR.get((depth, channels))
    return array if conversion is None else cv2.cvtColor(array, conversion)


def _to_bytes(array: np.ndarray, name: str) -> np.ndarray:
    """Scale to uint8. The type does not tell the range (sensors fill 10 to 16 bits), so the values do."""
    if array.dtype.kind not in "uif":
        raise InputError(f"{name} has dtype {array.dtype}; expected integers or floats")
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind == "f":  # resampling overshoots white a little
        wanted, whites, overshoot = "floats in 0..1 or 0..255", [1, 255], 1.5
    else:
        wanted, whites, overshoot = (
            "integers in 0..255, or up to 0..65535",
            [255, 1023, 4095, 16383, 65535],
            1,
        )
    if not (low >= 0 and high <= overshoot * whites[-1]):
        found = "holds NaN" if np.isnan(low) else f"has values from {low:g} to {high:g}"
        raise InputError(f"{name} ({array.dtype}) {found}; expected {wanted}, not normalised ones")
    if high > overshoot * whites[0]:
        high = _without_hot_pixels(array, high)
    white = next(white for white in whites if high <= overshoot * white)
    return cv2.convertScaleAbs(np.multiply(array, 255 / white, dtype=np.float32))  # rounds and clips


def _without_hot_pixels(array: np.ndarray, high: float) -> float:
    """The highest value, leaving out specks and lines over twice as bright as any patch of 5 by 5 pixels."""
    grid = array[::4, ::4]
    rows = np.minimum(grid[1:], grid[:-1])
    limit = 2 * float(np.minimum(rows[:, 1:], rows[:, :-1]).max(initial=0))
    return float(array.max(initial=0, where=array <= limit)) if 0 < limit < high else high


def _from_device(source: Any, channels: str) -> DeviceFrame:
    described = source.__cuda_array_interface__
    shape = tuple(described["shape"])
    depth = _check_shape(shape, "the CUDA array")
    if np.dtype(described["typestr"]) != np.uint8:
        raise InputError(f"the CUDA array has dtype {np.dtype(described['typestr'])}; expected uint8")
    given = described.get("strides") or (shape[1] * depth, depth, 1)
    strides = (given[0], given[1], given[2] if depth > 1 else 0)
    pointer, stream = int(described["data"][0]), described.get("stream")
    return DeviceFrame(pointer, (shape[0], shape[1], 3), strides, channels, stream, source)
