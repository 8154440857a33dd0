"""Python ends a daemon thread at exit wherever it is, and inside a C++ library that aborts the process."""

import atexit
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from sanlite.backends.fork import ForkGuard

P = ParamSpec("P")
T = TypeVar("T")
_PATIENCE = 10  # seconds
_running: list[int] = []  # the thread of each call under way
_exiting: list[int] = []  # the thread that is ending the process, once it is


def finished_before_exit(function: Callable[P, T]) -> Callable[P, T]:
    """Python's exit waits for calls under way, and a daemon thread's next call waits for the exit."""

    @wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        _running.append(thread := threading.get_ident())
        if _exiting and thread not in _exiting and _running.count(thread) == 1:
            _running.remove(thread)
            threading.Event().wait()
        try:
            return function(*arguments, **options)
        finally:
            _running.remove(thread)

    return guarded


class _LastAtExit(ForkGuard):
    """`atexit` drops its arguments once all its functions have run, of which any may still need a daemon."""

    def __del__(self) -> None:
        if not self.forked():
            _exiting.append(threading.get_ident())
            end = time.monotonic() + _PATIENCE
            while set(_running) - set(_exiting) and time.monotonic() < end:
                time.sleep(0.001)


atexit.register(id, _LastAtExit())
