"""The thread that decodes a source, and connects to it again after a break."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing

from sanlite.errors import InputError
from sanlite.tracking.video.handover import Handover
from sanlite.tracking.video.sources import Connection, Picture, Source

_RETRY = 0.25  # seconds between attempts to reconnect
_log = logging.getLogger("sanlite")


class Feed(threading.Thread):
    """Fills a Handover, on one rising clock over all the connections."""

    first: Connection  # set before the first frame

    def __init__(
        self, source: Source, connect: Callable[[], Connection], reconnect: float, start: float
    ) -> None:
        super().__init__(name="sanlite-decode", daemon=True)
        self.handover, self.skipped, self.lost = Handover(), 0, False
        self._source, self._connect, self._reconnect, self._start = source, connect, reconnect, start
        self._frames, self._seconds, self._step = 0, 0.0, 0.0
        self._offset = math.nan  # from the source's times to ours
        self._zero = math.inf  # the system's time at our 0, judged by the frame that came most promptly
        # macOS asks for permission only on the main thread. Other sources may be silent, and are opened by
        # this thread, so that Ctrl-C never waits for one.
        if source.kind == "camera":
            self.first = connect()

    def run(self) -> None:
        try:
            self._follow()
            self.handover.end(None)
        except BaseException as error:
            self.handover.end(error)

    def _follow(self) -> None:
        if self._source.kind != "camera":
            self.first = self._connect()
        name, connection = self._source.name, self.first
        error = self._drain(connection)
        if not self._frames:
            hint = "; an MP4 needs +faststart to be read from a pipe" if self._source.kind == "pipe" else ""
            raise error or InputError(f"{name} gave no frame; it is empty or damaged{hint}")

        tried, deadline = 0, 0.0  # the count of frames at the latest break, and when to give up on that
        while self.first.endless and not (connection.ended or self.handover.stopped):
            if not self._reconnect:
                self.lost = True
                break
            if self._frames > tried:
                _log.warning("lost %s; trying again for up to %g s", name, self._reconnect)
                tried, deadline = self._frames, time.monotonic() + self._reconnect
            elif time.monotonic() > deadline:
                why = f" ({error})" if error else ""
                raise InputError(f"{name} broke off, and was not back within {self._reconnect:g} s{why}")
            time.sleep(_RETRY)
            try:
                connection = self._connect()
                error = self._drain(connection)
            except InputError as refusal:
                error = refusal
        if error:
            raise error
        if self.skipped == self._frames:
            raise InputError(f"{name} ends at {self._seconds:.1f} s, before the start at {self._start:g} s")

    def _drain(self, connection: Connection) -> InputError | None:
        """Hand over one connection's frames, and return the error that ended it."""
        before = self._frames
        try:
            with closing(connection):
                for stamp, duration, pixels in connection:
                    if self._frames == before and not connection.continues:
                        self._offset = math.nan
                    self._tick(stamp, after_break=self._frames == before)
                    self._frames, self._step = self._frames + 1, duration
                    if self._seconds < self._start - 1e-6 or pixels is NotImplemented:
                        self.skipped += 1
                    else:
                        self.handover.put(Picture(self._seconds, duration, pixels), self.first)
                    if self.handover.stopped:
                        break
        except InputError as error:
            return error
        return None

    def _tick(self, stamp: float, after_break: bool) -> None:
        now = time.monotonic()
        if stamp + self._offset > self._seconds:
            self._seconds = stamp + self._offset
        else:  # a raw stream has no times, and a joined or reconnected one starts them again
            self._seconds = max(self._seconds + self._step, now - self._zero if after_break else 0)
            self._offset = self._seconds - stamp
        self._zero = min(self._zero, now - self._seconds)

    def close(self) -> None:
        self.handover.stopped = True
        # A read from a silent source cannot be interrupted. The thread then closes it when the read returns.
        if self.is_alive() and self is not threading.current_thread():
            self.join(0.2 if self._source.kind in ("pipe", "url") else 2)
