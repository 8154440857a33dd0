"""The frames of any source, as a loop sees them."""

import os
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from sanlite.errors import InputError, require
from sanlite.tracking.video.capture import Capture, open_animation
from sanlite.tracking.video.feed import Feed
from sanlite.tracking.video.sources import Connection, Source, check_rate, identify, is_positive

RECONNECT = 30.0


class VideoReader:
    """Iterates over (seconds from the first frame, BGR frame), upright and with square pixels.

    A thread of its own decodes. A damaged file gives all the frames that it can, and then an InputError.

    Args:
        source: A file, "-" for standard input, a camera's number, a URL or a GStreamer pipeline.
        live: Drop frames if the loop is slower than the source. By default cameras and streams are live, and
            files and pipes are not.
        reconnect: Seconds for which to try a broken camera or stream again.
        size: The width and height to ask of a camera.
        rate: The frames a second to ask of a camera.
        planes: Give the decoder's own planes, which a Tracker or Detector reads in place, and not BGR.
        start: Pass over the frames before this many seconds.

    Attributes:
        rate: Frames a second, as the source states it.
        length: The frames that a file says it holds, which is an estimate; else None.
        skipped: The frames before `start`.
        duration: The seconds for which the latest frame is shown.
    """

    def __init__(
        self,
        source: str | int | os.PathLike[str],
        live: bool | None = None,
        reconnect: float = RECONNECT,
        size: tuple[int, int] | None = None,
        rate: float | None = None,
        planes: bool = False,
        start: float = 0.0,
    ) -> None:
        found = identify(source)
        for name, value in (("reconnect", reconnect), ("start", start)):
            if not (isinstance(value, Real) and value >= 0):
                raise InputError(f"{name} is {value!r}; expected seconds, 0 or more")
        if size is not None and not (np.shape(size) == (2,) and all(map(is_positive, size))):
            raise InputError(f"size is {size!r}; expected a width and a height")
        if rate is not None:
            check_rate(rate)
        if (size is not None or rate) and found.kind != "camera":
            raise InputError(f"only a camera can be asked for a size or rate, and {found.name} is not one")

        captured = found.kind in ("camera", "pipeline")
        connect = partial(Capture, found, live, size, rate) if captured else _decoding(found, live, start)
        feed = Feed(found, connect, reconnect, start)
        self._feed, self._planes = feed, planes
        self._finalizer: Callable[[], object] = weakref.finalize(self, feed.close)
        self._origin = 0.0 if start else None
        feed.start()
        try:
            feed.handover.wait()
        except BaseException:
            self.close()
            raise
        self._latest = feed.handover.peek()
        self.name: str = found.name
        self.live: bool = feed.first.live
        self.rate: float = feed.first.rate
        self.length: int | None = None if self.live else feed.first.length
        self.skipped: int = feed.skipped
        self.duration: float = 1 / self.rate

    @property
    def dropped(self) -> int:
        """The frames of a live source that a newer one replaced, since the first was taken."""
        return self._feed.handover.dropped

    @property
    def lost(self) -> bool:
        """Whether the loop was ended by a break, as it is with `reconnect=0`, and not by the source's end."""
        return self._feed.lost and self._feed.handover.exhausted

    def __iter__(self) -> Iterator[tuple[float, Any]]:
        while self._feed.handover.wait():
            self._latest = seconds, self.duration, pixels = self._feed.handover.take()
            if self._origin is None:
                self._origin = seconds
            yield seconds - self._origin, pixels(not self._planes)

    def bgr(self) -> np.ndarray:
        """The latest frame as BGR, for a loop that takes planes."""
        pixels: Any = self._latest.pixels(True)
        return pixels

    def check(self) -> None:
        """For a loop that ends early: raise InputError if the frames so far were damaged."""
        if damage := self._feed.first.damage(self._latest.seconds):
            raise InputError(f"{self.name} {damage}")

    def stop(self) -> None:
        """End the loop over the frames, even while it waits. Safe in a signal handler or another thread."""
        self._feed.handover.stopped = True

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _decoding(source: Source, live: bool | None, start: float) -> Callable[[], Connection]:
    require("av", "video")
    from sanlite.tracking.video.decoding import Decoder
    from sanlite.tracking.video.skipping import History

    history = History()
    return lambda: open_animation(source, live) or Decoder(source, live, start, history)
