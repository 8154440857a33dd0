"""Image files, encoded bytes and open files as photos, which are decoded only as finely as is needed."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from sanlite.errors import InputError, redact
from sanlite.image.decoding import decode, open_header, orientation_of, upright_size

IMAGE_SUFFIXES = frozenset(
    {".jpeg", ".jpg", ".jp2", ".heic", ".heif", ".hif", ".avif"}
    | {".bmp", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)

# A smaller JPEG is decoded whole: reducing it saves too little to risk a second decoding.
_LARGE_PIXELS = 2_500_000
# The decoder reads 8 bytes ahead unless it meets the end marker, which some cameras leave out. Adding the
# marker itself would make it fill any cut-off picture with gray, and report nothing.
_FILLING = b"\xff\x00" * 8
_LOSSLESS = b"\xff\xc3\x00"  # in the header of a JPEG that the decoder cannot reduce, though Pillow would try


class Reduced(NamedTuple):
    """A photo's frame, whose pixel (x, y) lies at `origin + scale * (x, y)` in the full picture."""

    frame: np.ndarray
    scale: int = 1
    origin: tuple[float, float] = (0.0, 0.0)


class Photo:
    """An image from a path, encoded bytes or an open file, with the `width` and `height` that it has upright.

    A large JPEG waits to be decoded until `reduced` says how finely. Anything else is decoded at once.
    """

    def __init__(self, source: Any) -> None:
        self._finest: Reduced | None = None
        with _opened(source) as (file, self._name):
            image = open_header(file, self._name)
            self.width, self.height = upright_size(image)
            if isinstance(image, JpegImageFile):
                header = file.tell() or None  # Pillow rewinds a file of several pictures
                file.seek(0)
                self._content = file.read() + _FILLING
                if self.width * self.height < _LARGE_PIXELS or _LOSSLESS in self._content[:header]:
                    self._finest = self._decode_jpeg(1)
            else:
                self._finest = Reduced(decode(image, self._name))

    def reduced(self, step: float = 1) -> Reduced:
        """The picture with at most `step` of its pixels to one, or the finest that was decoded before."""
        scale = next((n for n in (8, 4, 2) if n <= min(step, self.width, self.height)), 1)
        if self._finest is None or self._finest.scale > scale:
            self._finest = self._decode_jpeg(scale)
        return self._finest

    def _decode_jpeg(self, scale: int) -> Reduced:
        image = open_header(io.BytesIO(self._content), self._name)
        width, orientation = image.width, orientation_of(image)
        if scale > 1:  # Pillow chooses the scale for a size, and says what the picture then covers
            drafted = image.draft(None, (width // scale, image.height // scale))
            scale = round(width / drafted[1][2]) if drafted else 1
        frame = decode(image, self._name)
        # The last row and column are whole even where the picture ends within them. A flip puts them first.
        x = (scale - 1) / 2 - (-self.width % scale if orientation in (2, 3, 6, 7) else 0)
        y = (scale - 1) / 2 - (-self.height % scale if orientation in (3, 4, 7, 8) else 0)
        return Reduced(frame, scale, (x, y))


_ENCODED = Photo, str, os.PathLike, bytes, bytearray, memoryview


def is_encoded(source: Any) -> bool:
    """Whether `open_photo` takes this."""
    return isinstance(source, _ENCODED) or hasattr(source, "read")


def open_photo(source: Any) -> Photo:
    return source if isinstance(source, Photo) else Photo(source)


def read_image(source: Any) -> np.ndarray:
    """Decode an image file whole, whatever its extension, to upright uint8 BGR."""
    return open_photo(source).reduced().frame


def read_header(source: Any) -> tuple[tuple[int, int], int]:
    """An image's upright width and height, and its EXIF orientation, with nothing decoded."""
    with _opened(source) as (file, name):
        image = open_header(file, name)
        return upright_size(image), orientation_of(image)


@contextmanager
def _opened(source: Any) -> Iterator[tuple[IO[bytes], str]]:
    """A file that can seek, and what errors call it."""
    name = "the open file"
    try:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                name = os.fsdecode(source) if os.path.exists(source) else redact(os.fsdecode(source))
                source = stack.enter_context(open(source, "rb"))
            elif not hasattr(source, "read"):
                name, source = f"the {len(source)} bytes given", io.BytesIO(source)
            elif getattr(source, "closed", False) or not isinstance(source.read(0), bytes):
                raise InputError(
                    f"the {type(source).__name__} gives no bytes; expected a file open with mode 'rb'"
                )
            seekable = hasattr(source, "seekable") and source.seekable()
            yield source if seekable else io.BytesIO(source.read()), name
    except OSError as error:  # not chained, as it would show all of a URL
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
