"""Reading frames from a file, camera or stream, and writing a video file."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from sanlite.errors import InputError, SanliteError
from sanlite.files import atomic

# Encoders that OpenCV's wheels carry; they have no H.264.
CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
_STREAM_TIMEOUT_MS = 10_000
_USUAL_RATE = 30.0


class VideoReader:
    """Iterates over (seconds, upright BGR frame), holding one frame at a time.

    `source` is a file, a camera's number, a URL or a GStreamer pipeline. A file of that name comes first.

    Attributes:
        rate: Frames a second.
        length: The frames that a file says it holds, which is an estimate; else None.
    """

    def __init__(self, source: str) -> None:
        self.name = re.sub(r"://[^/]*@", "://", source)  # messages must not show a camera's password
        self._camera = False
        if os.path.isdir(source):
            raise InputError(f"{source} is a folder; expected a video (`sanlite predict` takes folders)")
        if os.path.exists(source):
            self._camera = Path(source).is_char_device()
            # Absolute, or FFmpeg reads the "12:" of "12:30.mp4" as a protocol.
            self._capture = cv2.VideoCapture(os.path.abspath(source))
            problem = f"{source} is not a video that OpenCV can read"
        elif source.isdecimal() and len(source) < 3:
            self._camera = True
            self._capture = cv2.VideoCapture(int(source))
            problem = f"cannot open camera {source}; is it connected, free and permitted?"
        elif " ! " in source:
            self._capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
            problem = "cannot start the pipeline; it must end in appsink, and OpenCV must have GStreamer"
        elif "://" in source:
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS]
            limits += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS]
            self._capture = cv2.VideoCapture(source, cv2.CAP_FFMPEG, limits)
            problem = f"cannot open the stream {self.name}"
        else:
            raise InputError(f"{source}: no such file")
        if not self._capture.isOpened():
            raise InputError(problem)

        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 has it off by default
        rate, length = self._capture.get(cv2.CAP_PROP_FPS), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.rate = rate if 0 < rate <= 1000 else _USUAL_RATE  # streams may give 0, or their clock's rate
        self.length = int(length) if os.path.isfile(source) and rate == self.rate and length > 0 else None

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        """Raises after the last frame if there was none, or if a file stops well short of its length."""
        count, seconds, start = 0, -1 / self.rate, math.nan
        while True:
            read, frame = self._capture.read()
            if not read:
                break
            now = time.monotonic() if self._camera else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if count == 0:
                start = now
            if now - start > seconds:
                seconds = now - start
            else:  # a raw stream has no times, and a joined one starts them again
                seconds += 1 / self.rate
                start = now - seconds
            count += 1
            yield seconds, frame

        if count == 0:
            raise InputError(
                f"{self.name} gave no frame; it is empty, damaged or in a codec that OpenCV lacks"
            )
        # Both must fall short: a variable rate upsets the count, and a trimmed file hides up to a second.
        stated, reached = (self.length or 0) / self.rate, max(seconds, count / self.rate)
        if stated - reached > max(1.0, 0.1 * stated):
            raise InputError(
                f"{self.name} stops at {reached:.1f} s of {stated:.1f} s; it is cut off or damaged"
            )

    def close(self) -> None:
        self._capture.release()


def codec_for(path: Path) -> str:
    codec = CODECS.get(path.suffix.lower())
    if codec is None:
        raise InputError(f"cannot write a video named {path}; expected one of {', '.join(CODECS)}")
    return codec


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a frame, at the first frame's size. `path` appears once it is whole."""
    codec = codec_for(path)
    writer, size, count = cv2.VideoWriter(), (0, 0), 0

    with atomic(path) as temporary:
        name = os.path.abspath(temporary)

        def write(frame: np.ndarray) -> None:
            nonlocal size, count
            if count == 0:
                size = (frame.shape[1], frame.shape[0])
                # Rounded, because MPEG-4 cannot state a rate whose fraction needs over 16 bits.
                if not writer.open(
                    name, cv2.VideoWriter.fourcc(*codec), round(rate, 2 if rate < 600 else 0), size
                ):
                    raise SanliteError(f"cannot write {size[0]}x{size[1]} {codec} video to {path}")
            writer.write(frame if frame.shape[1::-1] == size else cv2.resize(frame, size))
            count += 1

        try:
            yield write
        finally:
            writer.release()
        if _packets(name) < count:  # OpenCV raises nothing when a write fails
            raise SanliteError(f"could not finish {path}; is the disk full?")


def _packets(name: str) -> int:
    """The frames that a file really holds, counted without decoding them."""
    capture, count = cv2.VideoCapture(name, cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1]), 0
    while capture.grab():
        count += 1
    capture.release()
    return count
