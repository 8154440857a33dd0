"""Image files, encoded bytes and PIL images to upright BGR frames."""

import io
import os
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from sanlite.errors import InputError
from sanlite.files import StrPath
from sanlite.image.arrays import LIMIT, check_shape, from_array
from sanlite.image.frame import to_bgr

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".hif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)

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
_END_MARKER = b"\xff\xd9"  # of a JPEG
_BAND_PIXELS = 1 << 17


def read_image(path: StrPath) -> np.ndarray:
    """Decode an image file, whatever its extension, to upright uint8 BGR."""
    try:
        with open(path, "rb") as file:
            return decode(file, os.fspath(path))
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}") from error


def decode(file: IO[bytes], name: str) -> np.ndarray:
    try:
        # Pillow warns from 89 megapixels, which cameras pass. Our own limit applies before any decoding.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: the image is too large; {LIMIT}") from error
    except UnidentifiedImageError as error:
        raise InputError(f"cannot decode {name}: {_why_not_opened(file)}") from error
    except Exception as error:  # on a damaged file, Pillow's readers raise errors of many types
        raise InputError(f"cannot decode {name}: {error}") from error
    if _is_16_bit_colour(image, name):
        return _decode_16_bit_colour(image, name)
    if isinstance(image, JpegImageFile):
        _forgive_missing_end_marker(image)
    # With no tile to decode, Pillow would take our empty array for the picture.
    return from_pillow(image, name, in_place=isinstance(image, JpegImageFile) and bool(image.tile))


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
    check_shape((image.height, image.width), name)
    assert image.fp
    image.fp.seek(0)
    pixels = cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise InputError(f"cannot decode {name}: a damaged or cut-off 16-bit {image.format} file")
    return to_bgr(from_array(pixels, "bgr", name))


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


def from_pillow(image: Image.Image, name: str, in_place: bool = False) -> np.ndarray:
    check_shape((image.height, image.width), name)
    try:
        pixels = _load_in_place(image) if in_place and image.mode == "RGB" else _load_and_copy(image)
        orientation = _orientation(image)  # after loading, which turns a TIFF upright itself
    except MemoryError:  # no fault of the file
        raise
    except Exception as error:
        raise InputError(f"cannot decode {name}: {error}") from error
    frame = to_bgr(from_array(pixels, "bgr", name))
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
