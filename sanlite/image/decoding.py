"""From Pillow's images to upright BGR pixels, as a viewer shows them."""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from sanlite.errors import BackendError, InputError, require
from sanlite.image.arrays import LIMIT, check_shape, from_array
from sanlite.image.frame import to_bgr

# Named, because some of Pillow's other readers hand the file to an outside program.
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000"]
_HEIF = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1)", re.DOTALL)
_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_SUBFILE, _BITS, _ORIENTATION, _PLANAR, _DNG = 0x00FE, 0x0102, 0x0112, 0x011C, 0xC612  # TIFF and EXIF tags
_16_BIT_COLOUR = re.compile(r"(RGB[AXa]?|LA);16")  # Pillow's names for such pixels in a file
# EXIF orientations 5 to 8 are transposed. Then come these flips: 1 left to right, 0 upside down, -1 both.
_TRANSPOSED, _FLIPS = (5, 6, 7, 8), {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
_BAND_PIXELS = 1 << 16


def open_header(file: IO[bytes], name: str) -> ImageFile.ImageFile:
    """The file's first image, not yet decoded, if it is one that can be read."""
    file.seek(0)
    start, formats = file.read(16), _FORMATS
    if _HEIF.match(start):
        try:
            require("pillow_heif", "heic").register_heif_opener()  # only now: its wheels are under the GPL
        except BackendError as error:
            raise InputError(f"cannot decode {name}, a HEIC file: {error}") from error
        formats = ["AVIF", "HEIF"]
    with _decoding(name), warnings.catch_warnings():
        # Pillow warns from 89 megapixels, which cameras pass. Our own limit applies before any decoding.
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file, formats=formats)
        except UnidentifiedImageError:
            raise ValueError(_why_not_opened(start, formats)) from None
        tags = getattr(image, "tag_v2", {})
        if _DNG in tags or tags.get(_SUBFILE, 0) & 1:
            raise ValueError("a camera's RAW file, or a TIFF that starts with a preview; export it as a JPEG")
    check_shape((image.height, image.width), name)
    return image


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):  # the latter is no fault of the file
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: the image is too large; {LIMIT}") from error
    except Exception as error:  # on a damaged file, Pillow's readers raise errors of many types
        raise InputError(f"cannot decode {name}: {error}") from error


def _why_not_opened(start: bytes, formats: list[str]) -> str:
    """Pillow raises one error both for a file of no known format and for one that its reader gave up on."""
    if start.startswith(_JPEG_XL):
        return "JPEG XL is not read; convert it to JPEG or PNG"
    for kind in reversed(formats):
        accepts = Image.OPEN[kind][1]
        if accepts and accepts(start):
            if kind == "TIFF":
                return "a TIFF of floats in colour, a camera's RAW file, or damaged; save it in 8 or 16 bits"
            return f"a damaged {kind} file, or a variant that Pillow does not read"
    return f"not an image ({', '.join(_FORMATS)}, HEIC)" if start else "empty"


def orientation_of(image: Image.Image) -> int:
    try:  # not PNG's own method, which decodes the picture to look behind it, where no viewer does
        stated = Image.Image.getexif(image).get(_ORIENTATION)
        return int(stated) if stated in _FLIPS or stated in _TRANSPOSED else 1
    except (SyntaxError, ValueError, struct.error):  # damaged EXIF: a viewer shows the pixels as stored
        return 1


def upright_size(image: ImageFile.ImageFile) -> tuple[int, int]:
    turned = image.format != "TIFF" and orientation_of(image) in _TRANSPOSED  # Pillow turns a TIFF itself
    return image.size[::-1] if turned else image.size


def decode(image: ImageFile.ImageFile, name: str) -> np.ndarray:
    """The frame of what `open_header` gave."""
    with _decoding(name):
        if not _is_16_bit_colour(image):
            return from_pillow(image, name)
        # Pillow would keep the top 8 bits, where a 10-bit sensor has only two.
        assert image.fp
        orientation = 1 if image.format == "TIFF" else orientation_of(image)  # OpenCV turns a TIFF too
        image.fp.seek(0)
        pixels = cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ValueError(f"a damaged or cut-off 16-bit {image.format} file")
        frame = to_bgr(from_array(pixels, "bgr", name))
        if image.has_transparency_data and pixels.shape[2] == 4:
            frame = _on_white(frame, cv2.convertScaleAbs(pixels[..., 3], alpha=1 / 257))
        return _upright(frame, orientation)


def _is_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    if image.format == "PPM":
        return image.tile[0].args == ("RGB", 65535)
    tags = getattr(image, "tag_v2", {})
    if tags.get(_PLANAR) != 2:
        return any(_16_BIT_COLOUR.search(str(tile.args)) for tile in image.tile[:1])
    # A TIFF in planes. OpenCV scrambles these, and so does Pillow unless they are compressed.
    if tags.get(_BITS, ())[:2] == (16, 16) and image.info["compression"] == "raw":
        raise ValueError("a 16-bit TIFF with a plane for each colour; save it interleaved")
    return False


def from_pillow(image: Image.Image, name: str) -> np.ndarray:
    check_shape((image.height, image.width), name)
    with _decoding(name):
        orientation = 1 if image.format == "TIFF" else orientation_of(image)
        image.load()
        if image.mode[0] not in "IF":
            return _upright(_colours(image), orientation)
        gray = np.asarray(image)  # of 16 or 32 bits, which `convert` would clip
        frame = to_bgr(from_array(gray, "bgr", name))
        if "transparency" in image.info:
            frame[gray == image.info["transparency"]] = 255
        return _upright(frame, orientation)


def _colours(image: Image.Image) -> np.ndarray:
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    # In bands that stay in the cache: at once, `tobytes` would hold two more copies of a large photo.
    width, height = image.size
    frame = np.empty((height, width, 3), np.uint8)
    rows = _BAND_PIXELS // width
    for top in range(0, height, rows):
        band = image.crop((0, top, width, min(top + rows, height))).tobytes("raw", mode.ljust(4, "X"))
        pixels, out = np.frombuffer(band, np.uint8).reshape(-1, width, 4), frame[top : top + rows]
        cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGR, out)
        if mode == "RGBA":
            out[:] = _on_white(out, cv2.extractChannel(pixels, 3))
    return frame


def _on_white(frame: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if alpha.min() == 255:
        return frame
    return np.invert(cv2.multiply(~frame, cv2.cvtColor(alpha, cv2.COLOR_GRAY2BGR), scale=1 / 255))


def _upright(frame: np.ndarray, orientation: int) -> np.ndarray:
    """Pillow's `exif_transpose` takes twice as long, and fails on tags that it cannot write back."""
    if orientation in _TRANSPOSED:
        frame = cv2.transpose(frame)
    return cv2.flip(frame, _FLIPS[orientation], frame) if orientation in _FLIPS else frame
