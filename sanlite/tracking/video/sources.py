"""What a source's name stands for, and the sources that OpenCV reads: cameras and GStreamer pipelines."""

import logging
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import cv2

from sanlite.errors import InputError
from sanlite.tracking.video.handover import Picture

_USUAL_RATE = 30.0


class Source(NamedTuple):
    """`address` is what the library opens. `name` is for messages, which must not show a password."""

    kind: Literal["file", "pipe", "url", "camera", "pipeline"]
    address: str
    name: str

    def files(self) -> list[str]:
        """The paths that it reads, which no output may replace."""
        if self.kind == "pipeline":
            named = re.findall(r"""(?:location|uri)=(?:"([^"]*)"|'([^']*)'|(\S+))""", self.address)
            return [_path_of("".join(spellings)) for spellings in named]
        return ["/dev/stdin" if self.address == "pipe:0" else self.address]


def identify(source: str | int | os.PathLike[str]) -> Source:
    """A file of that name comes first."""
    text = str(source) if isinstance(source, int) else os.fspath(source)
    name, path = re.sub(r"://[^/]*@", "://", text), _path_of(text)
    if text == "-":
        if os.isatty(0):
            raise InputError("standard input is a terminal; pipe a video into it")
        return Source("pipe", "pipe:0", "standard input")
    if os.path.isdir(path):
        raise InputError(f"{name} is a folder; expected a video (`sanlite predict` takes folders)")
    if os.path.exists(path) and not isinstance(source, int):
        # Absolute, or FFmpeg reads the "12:" of "12:30.mp4" as a protocol.
        address = os.path.abspath(path)
        if Path(path).is_char_device():
            return Source("camera", address, name)
        return Source("file" if os.path.isfile(path) else "pipe", address, name)
    if text.isdecimal() and len(text) < 3:
        return Source("camera", text, f"camera {text}")
    if " ! " in text:
        return Source("pipeline", text, name)
    if "://" in path:
        return Source("url", text, name)
    raise InputError(f"{name}: no such file")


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


class Capture:
    """One connection to a camera or a GStreamer pipeline."""

    length = None

    def __init__(
        self, source: Source, live: bool | None, size: tuple[int, int] | None, rate: float | None
    ) -> None:
        self.reconnects = self._camera = source.kind == "camera"
        if self._camera:
            number = source.address.isdecimal()
            self._capture = cv2.VideoCapture(int(source.address) if number else source.address)
            problem = f"cannot open {source.name}; is it connected, free and permitted?"
        else:
            self._capture = cv2.VideoCapture(source.address, cv2.CAP_GSTREAMER)
            problem = "cannot start the pipeline; it must end in appsink, and OpenCV must have GStreamer"
        if not self._capture.isOpened():
            raise InputError(problem)
        self._ask(source.name, size, rate)
        self.rate = plausible_rate(self._capture.get(cv2.CAP_PROP_FPS))
        self.live = not re.search(r"file(src|:)", source.address) if live is None else live

    def _ask(self, name: str, size: tuple[int, int] | None, rate: float | None) -> None:
        keys = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS
        wanted = {key: value for key, value in zip(keys, (*(size or (0, 0)), rate), strict=True) if value}

        def granted() -> bool:
            for key, value in wanted.items():
                self._capture.set(key, value)
            return all(abs(self._capture.get(key) - value) < 0.5 for key, value in wanted.items())

        if not granted():
            # USB cameras reach their larger sizes and rates only as Motion JPEG.
            self._capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            if not granted():
                message = "%s has no such mode, and gives %dx%d at %g frames a second"
                logging.getLogger("sanlite").warning(message, name, *map(self._capture.get, keys))

    def __iter__(self) -> Iterator[Picture]:
        while (frame := self._capture.read()[1]) is not None:
            seconds = time.monotonic() if self._camera else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield Picture(seconds, 1 / self.rate, frame.view)

    def close(self) -> None:
        self._capture.release()
