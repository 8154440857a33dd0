"""Timing whole calls of a Detector, and the stages within them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sanlite.backends.base import Backend
from sanlite.backends.machine import peak_memory
from sanlite.detector import Detector

WARM_CALLS = 3
FEWEST_CALLS = 5


def measure(
    detector: Detector, frame: np.ndarray, batch: int, boxes: np.ndarray | None, seconds: float
) -> dict[str, Any]:
    """Time calls on `batch` copies of a decoded frame, until the points are in host memory."""

    def call() -> int:
        if batch == 1:
            return len(detector.predict(frame, boxes))
        return sum(
            map(len, detector.predict_batch([frame] * batch, None if boxes is None else [boxes] * batch))
        )

    for _ in range(WARM_CALLS):
        faces = call()
    times = np.array(list(_timed_calls(call, seconds)))
    return {
        "backend": detector.backend.name,
        "device": detector.backend.device,
        "precision": detector.backend.precision,
        "batch": batch,
        "faces": faces,
        "calls": len(times),
        "median_ms": float(np.median(times)),
        "p99_ms": float(np.percentile(times, 99)),
        "faces_per_second": float(1e3 * faces / times.mean()),
        "peak_mb": peak_memory(),
        # Measured apart, so that the stages' own clocks do not slow the figures above.
        "stages_ms": stages(detector.backend, call, seconds / 2),
    }


def stages(backend: Backend, call: Callable[[], object], seconds: float) -> dict[str, float]:
    """The median milliseconds that `call` spends in each stage.

    Where a backend does not run them apart, as on a GPU, the resize counts as the finder's and the crop as
    the landmarks'. "other" is all that happens above the backend.
    """
    samples = defaultdict(list)
    find = "find" if hasattr(backend, "run_finder") else "peaks"
    # A backend's method, the network call inside it, and the names of the rest and of that call.
    parts = (find, "run_finder", "resize", "finder"), ("locate", "run_landmarks", "crop", "landmarks")
    # The native backend times its crops itself.
    own_clocks: Callable[[], dict[str, float]] = getattr(backend, "seconds_spent", dict)
    with _clocked(backend, [name for part in parts for name in part[:2] if hasattr(backend, name)]) as spent:
        start = own_clocks()
        for total in _timed_calls(call, seconds):
            end = own_clocks()
            for outer, inner, before, network in parts:
                if outer in spent and before in end:
                    spent[inner] = spent[outer] - 1e3 * (end[before] - start[before])
                if inner in spent:
                    samples[before].append(spent[outer] - spent[inner])
                if outer in spent:
                    samples[network].append(spent.get(inner, spent[outer]))
            samples["other"].append(total - sum(spent.get(outer, 0) for outer, *_ in parts))
            spent.clear()
            start = end
    return {name: float(np.median(times)) for name, times in samples.items()}


def _timed_calls(call: Callable[[], object], seconds: float) -> Iterator[float]:
    end, count = time.perf_counter() + seconds, 0
    while (begun := time.perf_counter()) < end or count < FEWEST_CALLS:
        call()
        yield 1e3 * (time.perf_counter() - begun)
        count += 1


@contextmanager
def _clocked(backend: Backend, names: list[str]) -> Iterator[dict[str, float]]:
    """Add the milliseconds of each of these methods of the backend to a dict, for a while."""
    spent: dict[str, float] = {}

    def clock(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def clocked(*arguments: Any) -> Any:
            before, begun = spent.get(name, 0), time.perf_counter()
            result = method(*arguments)
            spent[name] = before + 1e3 * (time.perf_counter() - begun)  # right if it calls itself, too
            return result

        return clocked

    for name in names:
        setattr(backend, name, clock(name, getattr(backend, name)))
    try:
        yield spent
    finally:
        for name in names:
            delattr(backend, name)
