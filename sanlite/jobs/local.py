"""Labelling on this machine's cores. Outcomes come in order, and only a few images are in memory at once."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import islice

import cv2

from sanlite.detector import Detector
from sanlite.errors import BackendError
from sanlite.jobs.inputs import ImageTask
from sanlite.jobs.labeller import ImageOutcome, Request, label
from sanlite.signals import held_back

# Decoding and the networks release the GIL, but the steps between them do not, so more than a few threads
# only wait. A long job on many cores therefore uses processes, despite their start-up time and memory.
MAX_THREADS = 4
IMAGES_TO_PAY_FOR_PROCESSES = 500
_CHUNK = 8  # images sent to a process at a time

_request: Request  # in a worker process


def run_locally(
    detector: Detector, request: Request, tasks: Iterable[ImageTask], count: int, workers: int
) -> Generator[ImageOutcome, None, None]:
    """One worker decodes while another runs the networks. A GPU is always shared among threads."""
    if workers > MAX_THREADS and count >= IMAGES_TO_PAY_FOR_PROCESSES and detector.backend.device == "cpu":
        return in_processes(request, tasks, workers)
    return in_threads(detector, request, tasks, workers)


def in_threads(
    detector: Detector, request: Request, tasks: Iterable[ImageTask], workers: int
) -> Generator[ImageOutcome, None, None]:
    work = partial(_label_all, detector, request)
    return _in_order(ThreadPoolExecutor(workers), work, batches(tasks, 1), ahead=4 * workers)


def in_processes(
    request: Request, tasks: Iterable[ImageTask], workers: int
) -> Generator[ImageOutcome, None, None]:
    if sys.platform == "win32":
        workers = min(workers, 61)  # it cannot wait on more
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (request,))
    try:
        yield from _in_order(pool, _label_in_worker, batches(tasks, _CHUNK), ahead=2 * workers)
    except BrokenExecutor as error:
        raise BackendError(
            "a worker process died, perhaps for lack of memory; try fewer --workers"
        ) from error


def batches(tasks: Iterable[ImageTask], size: int) -> Iterator[list[ImageTask]]:
    remaining = iter(tasks)
    while batch := list(islice(remaining, size)):
        yield batch


def _in_order(
    pool: Executor,
    work: Callable[[list[ImageTask]], list[ImageOutcome]],
    chunks: Iterable[list[ImageTask]],
    ahead: int,
) -> Generator[ImageOutcome, None, None]:
    """Like `pool.map`, which would queue every task at once."""
    running: deque[Future[list[ImageOutcome]]] = deque()
    try:
        for chunk in chunks:
            with held_back():
                running.append(pool.submit(work, chunk))
            while running and (len(running) >= ahead or _is_done(running[0], 0)):
                yield from _result(running.popleft())
        while running:
            yield from _result(running.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def _is_done(future: Future[list[ImageOutcome]], seconds: float) -> bool:
    with held_back():
        return bool(wait([future], seconds).done)


def _result(future: Future[list[ImageOutcome]]) -> list[ImageOutcome]:
    while not _is_done(future, 0.2):
        pass
    return future.result()


def _label_all(detector: Detector, request: Request, tasks: list[ImageTask]) -> list[ImageOutcome]:
    return [label(detector, request, task) for task in tasks]


def _start_worker(request: Request) -> None:
    global _request
    _request = request
    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would wait for ever on a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@cache
def _worker_detector() -> Detector:
    return _request.detector()


def _label_in_worker(tasks: list[ImageTask]) -> list[ImageOutcome]:
    return _label_all(_worker_detector(), _request, tasks)
