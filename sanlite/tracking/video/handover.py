"""Passing frames from the thread that decodes them to the one that uses them."""

import threading
import time
from collections import deque

from sanlite.tracking.video.sources import Connection, Picture

_AHEAD = 4  # frames of a file that may wait
_POLL = 0.05  # seconds; a signal handler can only set a flag, so every wait looks at it this often
_MOST_CREDIT = 1.0  # seconds, beyond the connection's own patience


class Handover:
    """A short queue. A file waits for room in it; a live source replaces a frame that is not taken when due.

    Networks deliver in bursts. So each frame that is taken earns the reader nearly its time on screen, and a
    reader that is faster than the source loses none.
    """

    def __init__(self) -> None:
        self.dropped = 0
        self.stopped = False
        self._error: BaseException | None = None
        self._waiting: deque[Picture] = deque()
        self._changed = threading.Condition()
        self._ended, self._begun, self._idle = False, False, True
        self._due = self._earns = self._last_seconds = self._patience = 0.0

    @property
    def exhausted(self) -> bool:
        return self._ended and not self._waiting

    def put(self, picture: Picture, source: Connection) -> None:
        with self._changed:
            if source.live:
                self._make_room(picture, source)
            while len(self._waiting) >= _AHEAD and not self.stopped:
                self._changed.wait(_POLL)
            self._waiting.append(picture)
            self._changed.notify_all()

    def _make_room(self, picture: Picture, source: Connection) -> None:
        if self._idle:  # the reader has kept up, and starts afresh
            self._idle, self._patience = False, source.patience
            self._due = max(self._due, time.monotonic() + source.patience + min(picture.duration, 0.1))
        while self._waiting and not self.stopped and (left := self._due - time.monotonic()) > 0:
            self._changed.wait(min(left, _POLL))
        if self._waiting:
            self._waiting.clear()
            self.dropped += self._begun  # what passes while a model loads was never wanted
            self._due += self._earns * source.paced
        # Times of arrival say nothing within a burst, so half of the stated duration is the least.
        self._earns = max(0.95 * (picture.seconds - self._last_seconds), min(picture.duration, 0.1) / 2)
        self._last_seconds = picture.seconds

    def end(self, error: BaseException | None) -> None:
        with self._changed:
            self._ended, self._error = True, error
            self._changed.notify_all()

    def wait(self) -> bool:
        """Wait for a frame, and say whether there is one. The source's error follows its last frame."""
        with self._changed:
            while not (self._waiting or self._ended or self.stopped):
                self._idle = True
                self._changed.wait(_POLL)
            if self._error and not (self._waiting or self.stopped):
                raise self._error
            return bool(self._waiting) and not self.stopped

    def peek(self) -> Picture:
        with self._changed:
            return self._waiting[0]

    def take(self) -> Picture:
        with self._changed:
            self._begun, now = True, time.monotonic()
            self._due = min(max(self._due, now) + self._earns, now + self._patience + _MOST_CREDIT)
            self._changed.notify_all()
            return self._waiting.popleft()
