"""Passing frames from the thread that decodes them to the one that uses them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_AHEAD = 4  # frames of a file that may wait
_POLL = 0.05  # seconds; a signal handler can only set a flag, so every wait looks at it this often


class Picture(NamedTuple):
    """A decoded frame. Its pixels are made on demand, so a dropped frame costs no conversion."""

    seconds: float | None
    duration: float
    pixels: Callable[[], np.ndarray]


class Handover:
    """A short queue. A file waits for room in it; a live source replaces the frame that nobody took."""

    def __init__(self) -> None:
        self.dropped = 0
        self.stopped = False
        self.error: BaseException | None = None
        self._waiting: deque[Picture] = deque()
        self._changed = threading.Condition()
        self._ended = self._begun = False
        self._last_put = 0.0

    def put(self, picture: Picture, live: bool) -> None:
        with self._changed:
            if live:
                # Networks deliver in bursts. A reader at twice the source's rate should lose none of one.
                grace = self._last_put + min(picture.duration, 0.1) / 2 - time.monotonic()
                if not self._changed.wait_for(lambda: not self._waiting, grace):
                    self._waiting.clear()
                    self.dropped += self._begun  # what passes while a model loads was never wanted
                self._last_put = time.monotonic()
            while len(self._waiting) >= _AHEAD and not self.stopped:
                self._changed.wait(_POLL)
            self._waiting.append(picture)
            self._changed.notify_all()

    def end(self, error: BaseException | None) -> None:
        with self._changed:
            self._ended, self.error = True, error
            self._changed.notify_all()

    def wait(self) -> bool:
        """Wait for a frame, and say whether there is one. The source's error follows its last frame."""
        with self._changed:
            while not (self._waiting or self._ended or self.stopped):
                self._changed.wait(_POLL)
            if self.error and not (self._waiting or self.stopped):
                raise self.error
            return bool(self._waiting) and not self.stopped

    def take(self) -> Picture:
        with self._changed:
            self._begun = True
            self._changed.notify_all()
            return self._waiting.popleft()
