"""Ctrl-C, `kill` and a closed terminal stop a command alike, so that it tidies up first."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(KeyboardInterrupt):
    """Raised for SIGTERM and SIGHUP, as KeyboardInterrupt is for Ctrl-C."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def exit_status(stop: KeyboardInterrupt) -> int:
    return 128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT)


@contextmanager
def on_stop(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` with the number of each SIGINT, SIGTERM or SIGHUP. `nohup` still holds."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        numbers = []
    before = {number: signal.signal(number, lambda caught, _: handler(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextmanager
def held_back() -> Iterator[None]:
    """Deliver a stop only afterwards. Raised inside a thread pool's own code, it can leave a lock held."""
    caught: list[int] = []
    try:
        with on_stop(caught.append):
            yield
    finally:
        for number in caught:
            signal.raise_signal(number)


@contextmanager
def stop_by_exception() -> Iterator[None]:
    """Turn the first SIGTERM or SIGHUP into `Stopped`, and that into the shell's usual status."""
    ctrl_c, stopping = signal.getsignal(signal.SIGINT), False

    def stop(number: int) -> None:
        nonlocal stopping
        if number == signal.SIGINT:
            if callable(ctrl_c):  # a script's background job ignores it
                ctrl_c(number, None)
        elif not stopping:  # `timeout` and a closing terminal send two, and the second would cut the tidying
            stopping = True
            raise Stopped(number)

    try:
        with on_stop(stop):
            yield
    except Stopped as stopped:
        raise SystemExit(exit_status(stopped)) from None
