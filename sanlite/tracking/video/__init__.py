"""Reading frames from a file, pipe, camera or stream, and writing a video file.

PyAV is imported when a video is opened, so a program that only sees photos never loads it.
"""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sanlite.errors import InputError, SanliteError
from sanlite.files import atomic
from sanlite.tracking.video.handover import Handover
from sanlite.tracking.video.sources import Capture, Source, identify

if TYPE_CHECKING:
    from sanlite.tracking.video.decoding import Decoder

ENCODERS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".avi": "mjpeg", ".webm": "libvpx"}
# For programs that write the same kinds of file with OpenCV: the codes that its wheels carry.
CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
RECONNECT = 30.0
_RETRY = 0.25  # seconds between attempts to reconnect
_log = logging.getLogger("sanlite")


class VideoReader:
    """Iterates over (seconds from the first frame, BGR frame), upright and with square pixels.

    A thread of its own decodes. A damaged file gives all the frames that it can, and then an InputError.

    Args:
        source: A file, "-" for standard input, a camera's number, a URL or a GStreamer pipeline.
        live: Give the newest frame, and drop those that were not taken in time. By default cameras and
            streams are live, and files and pipes are not.
        reconnect: Seconds for which to try a broken camera or stream again.
        size: The width and height to ask of a camera.
        rate: The frames a second to ask of a camera.

    Attributes:
        rate: Frames a second, as the source states it.
        length: The frames that a file says it holds, which is an estimate; else None.
        duration: The seconds for which the latest frame is shown.
    """

    def __init__(
        self,
        source: str | int | os.PathLike[str],
        live: bool | None = None,
        reconnect: float = RECONNECT,
        size: tuple[int, int] | None = None,
        rate: float | None = None,
    ) -> None:
        found = identify(source)
        if not (isinstance(reconnect, Real) and reconnect >= 0):
            raise InputError(f"reconnect is {reconnect!r}; expected seconds, 0 or more")
        if size is not None and not (np.shape(size) == (2,) and all(map(_is_positive, size))):
            raise InputError(f"size is {size!r}; expected a width and a height")
        if rate is not None and not _is_positive(rate):
            raise InputError(f"rate is {rate!r}; expected frames a second")
        if (size is not None or rate) and found.kind != "camera":
            raise InputError(f"only a camera can be asked for a size or rate, and {found.name} is not one")

        def connect() -> "Capture | Decoder":
            if found.kind in ("camera", "pipeline"):
                return Capture(found, live, None if size is None else (size[0], size[1]), rate)
            from sanlite.tracking.video.decoding import Decoder

            return Decoder(found, live)

        # The thread opens the source too, so that Ctrl-C never waits for a silent one.
        feed = _Feed(found, connect, reconnect)
        self._feed: _Feed = feed
        self._finalizer: Callable[[], object] = weakref.finalize(self, feed.close)
        self._start: float | None = None
        feed.start()
        try:
            feed.handover.wait()
        except BaseException:
            self.close()
            raise
        self.name: str = found.name
        self.live: bool = feed.live
        self.rate: float = feed.rate
        self.length: int | None = feed.length
        self.duration: float = 1 / self.rate

    @property
    def dropped(self) -> int:
        """The frames of a live source that a newer one replaced, since the first was taken."""
        return self._feed.handover.dropped

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        while self._feed.handover.wait():
            seconds, self.duration, pixels = self._feed.handover.take()
            assert seconds is not None
            if self._start is None:
                self._start = seconds
            yield seconds - self._start, pixels()

    def stop(self) -> None:
        """End the loop over the frames, even while it waits. Safe in a signal handler or another thread."""
        self._feed.handover.stopped = True

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


class _Feed(threading.Thread):
    """Decodes a source into a Handover, on one rising clock over all its connections."""

    live: bool  # these three are set before the first frame
    rate: float
    length: int | None

    def __init__(self, source: Source, connect: Callable[[], "Capture | Decoder"], reconnect: float) -> None:
        super().__init__(name="sanlite-decode", daemon=True)
        self.handover = Handover()
        self._source, self._connect, self._reconnect = source, connect, reconnect
        self._frames, self._seconds, self._arrived = 0, 0.0, 0.0

    def run(self) -> None:
        try:
            self._follow()
        except BaseException as error:
            self.handover.end(error)
        else:
            self.handover.end(None)

    def _follow(self) -> None:
        name, connection = self._source.name, self._connect()
        self.live, self.rate = connection.live, connection.rate
        self.length = None if self.live else connection.length
        error = self._drain(connection)
        if not self._frames:
            hint = "; an MP4 needs +faststart to be read from a pipe" if self._source.kind == "pipe" else ""
            raise InputError(f"{name} gave no frame; it is empty or damaged{hint}")

        while connection.reconnects and self._reconnect and not self.handover.stopped:
            _log.warning("lost %s; trying again for up to %g s", name, self._reconnect)
            frames, deadline = self._frames, time.monotonic() + self._reconnect
            while self._frames == frames and not self.handover.stopped:
                if time.monotonic() > deadline:
                    raise InputError(f"{name} broke off, and was not back within {self._reconnect:g} s")
                time.sleep(_RETRY)
                with suppress(InputError):
                    connection = self._connect()
                    error = self._drain(connection)
        if error:
            raise error

    def _drain(self, connection: "Capture | Decoder") -> InputError | None:
        """Hand over one connection's frames, and return the error that ended it."""
        offset, step = math.nan, None
        try:
            with closing(connection):
                for picture in connection:
                    now, stamp = time.monotonic(), math.nan if picture.seconds is None else picture.seconds
                    if stamp + offset > self._seconds:
                        self._seconds = stamp + offset
                    else:  # a raw stream has no times, and a joined or reconnected one starts them again
                        if self._frames:
                            self._seconds += step or now - self._arrived
                        offset = self._seconds - stamp
                    self._frames, self._arrived, step = self._frames + 1, now, picture.duration
                    self.handover.put(picture._replace(seconds=self._seconds), self.live)
                    if self.handover.stopped:
                        break
        except InputError as error:
            return error
        return None

    def close(self) -> None:
        self.handover.stopped = True
        # A read from a silent source cannot be interrupted. The thread then closes it when the read returns.
        if self.is_alive() and self is not threading.current_thread():
            self.join(0.2 if self._source.kind in ("pipe", "url") else 2)


def codec_for(path: Path) -> str:
    """OpenCV's code for a video of this name. Refuses a name that `video_writer` cannot write."""
    codec = CODECS.get(path.suffix.lower())
    if codec is None:
        raise InputError(f"cannot write a video named {path}; expected one of {', '.join(CODECS)}")
    return codec


@contextmanager
def video_writer(path: str | os.PathLike[str], rate: float) -> Iterator[Callable[..., None]]:
    """Yield `write(frame, seconds=None, duration=None)`. `path` appears once it is whole.

    Frames are BGR, and are scaled to the first one's size. Those without a time follow each other at `rate`.
    """
    from av import FFmpegError

    from sanlite.tracking.video.encoding import Encoder

    path, encoder = Path(path), None
    codec_for(path)
    if not _is_positive(rate):
        raise InputError(f"rate is {rate!r}; expected frames a second")

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except FFmpegError as error:
            hint = "; is the disk full?" if isinstance(error, OSError) else ""
            raise SanliteError(f"cannot write {path}: {error.strerror}{hint}") from error

    with atomic(path) as temporary:
        temporary.touch()  # a folder that cannot be written is named now, and not at the first frame

        def write(frame: np.ndarray, seconds: float | None = None, duration: float | None = None) -> None:
            nonlocal encoder
            with explained():
                if encoder is None:
                    encoder = Encoder(os.path.abspath(temporary), ENCODERS[path.suffix.lower()], rate, frame)
                encoder.write(frame, seconds, duration)

        try:
            yield write
            if encoder is None:
                raise InputError(f"cannot write {path}: it was given no frame")
            with explained():
                encoder.finish()
        finally:
            if encoder:
                with suppress(FFmpegError):  # a full disk refuses this too
                    encoder.close()
