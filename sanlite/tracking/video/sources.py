"""What a source's name stands for, and what every connection to one gives."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from numbers import Real
from pathlib import Path
from typing import Literal, NamedTuple

from sanlite.errors import InputError, redact
from sanlite.image.frame import HostFrame

SILENCE = 10.0  # seconds without data, after which a URL counts as broken
OWN_CERTIFICATE = "to trust your own, name its file in SSL_CERT_FILE"
_USUAL_RATE = 30.0


class Source(NamedTuple):
    """`address` is what the library opens. `name` is for messages and files, and holds no secret."""

    kind: Literal["file", "pipe", "url", "camera", "pipeline"]
    address: str
    name: str

    def files(self) -> list[str]:
        """The paths that it reads, which no output may replace."""
        if self.kind == "pipeline":
            named = re.findall(r"""(?:location|uri)=(?:"([^"]*)"|'([^']*)'|(\S+))""", self.address)
            return [_path_of("".join(spellings)) for spellings in named]
        return ["/dev/stdin" if self.address == "pipe:0" else self.address]


class Picture(NamedTuple):
    """A decoded frame. Its pixels are made on demand, so a dropped frame costs no conversion."""

    seconds: float  # NaN if the source has no times
    duration: float
    pixels: Callable[[bool], HostFrame]  # as BGR if given True; NotImplemented if passed over


class Connection(ABC):
    """One opening of a source. It gives every frame that it can, and then raises if some were lost."""

    live: bool
    rate: float
    length: int | None = None
    endless = False  # a camera or stream: unless it has `ended`, its last frame is a break
    ended = False
    continues = False  # its times go on from those of the connection before
    patience = 0.0  # seconds by which a live reader may fall behind at first
    paced = False  # it comes seconds at a time, so a slow reader's frames are spread over those

    @abstractmethod
    def __iter__(self) -> Iterator[Picture]: ...

    def damage(self, before: float) -> str | None:
        """What is wrong with the frames of a recording before this time, if anything."""
        return None

    @abstractmethod
    def close(self) -> None: ...


def identify(source: str | int | os.PathLike[str]) -> Source:
    """A file of that name comes first."""
    text = str(source) if isinstance(source, int) else os.fspath(source)
    path = _path_of(text)
    if text == "-":
        if os.isatty(0):
            raise InputError("standard input is a terminal; pipe a video into it")
        return Source("pipe", "pipe:0", "standard input")
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; expected a video")
    if os.path.exists(path) and not isinstance(source, int):
        # Absolute, or FFmpeg reads the "12:" of "12:30.mp4" as a protocol.
        address = os.path.abspath(path)
        if Path(path).is_char_device():
            return Source("camera", address, path)
        return Source("file" if os.path.isfile(path) else "pipe", address, path)
    if text.isdecimal() and len(text) < 3:
        return Source("camera", text, f"camera {text}")
    if " ! " in text:
        return Source("pipeline", text, "the GStreamer pipeline")
    if "://" in path:
        return Source("url", text, redact(text))
    raise InputError(f"{redact(path)}: no such file")


def _path_of(text: str) -> str:
    if not text.lower().startswith("file:") or os.path.exists(text):
        return text
    from urllib.parse import urlsplit
    from urllib.request import url2pathname  # slow to import

    # FFmpeg takes what follows "file:" as it stands, and other programs escape it.
    return text[5:] if os.path.exists(text[5:]) else url2pathname(urlsplit(text).path)


def plausible_rate(rate: float) -> float:
    """Streams may give no frame rate, or their clock's."""
    return rate if 0 < rate <= 1000 else _USUAL_RATE


def is_positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


def check_rate(rate: float) -> None:
    if not is_positive(rate):
        raise InputError(f"rate is {rate!r}; expected frames a second")
