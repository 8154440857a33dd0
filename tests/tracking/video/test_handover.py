"""Which frames of a live source are dropped, on a made-up clock."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from sanlite.tracking.video import handover
from sanlite.tracking.video.sources import Picture


def taken(monkeypatch, burst, reader_takes, **source):
    """The (time taken, frame's time) of 24 s at 25 frames a second, which arrive `burst` frames at a time."""
    now, free, seen, queue = [1.0], [0.0], [], handover.Handover()

    def wait(seconds):
        until = now[0] + seconds
        if queue._waiting and free[0] <= until:
            now[0] = max(now[0], free[0])
            free[0] = now[0] + reader_takes
            seen.append((now[0] - 1, queue.take().seconds))
        else:
            queue._idle |= free[0] <= until
            now[0] = math.nextafter(until, math.inf)

    monkeypatch.setattr(handover, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(queue._changed, "wait", wait)
    for number in range(600):
        while (left := 1 + number // burst * burst / 25 - now[0]) > 0:
            wait(left)
        queue.put(Picture(number / 25, 0.04, None), SimpleNamespace(live=True, **source))
    return np.array(seen), queue.dropped


@pytest.mark.parametrize(("burst", "paced"), [(1, False), (25, False), (250, True)])
def test_a_reader_that_is_faster_than_the_source_loses_nothing(monkeypatch, burst, paced):
    assert taken(monkeypatch, burst, 0.035, patience=0, paced=paced)[1] == 0


def test_a_slow_reader_gets_the_newest_frame(monkeypatch):
    seen, dropped = taken(monkeypatch, 1, 0.1, patience=0.5, paced=False)
    assert dropped > 300 and (seen[20:, 0] - seen[20:, 1]).max() <= 0.041


def test_a_slow_reader_of_segments_gets_evenly_spread_frames_and_no_growing_delay(monkeypatch):
    seen, _ = taken(monkeypatch, 250, 0.1, patience=2, paced=True)
    assert np.diff(seen[:, 1]).max() < 0.2 and (seen[:, 0] - seen[:, 1]).max() < 2.2
