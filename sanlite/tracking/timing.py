"""Timing a Tracker on a video as it is decoded."""

import time
from typing import Any

import numpy as np

from sanlite.backends.machine import peak_memory
from sanlite.detector import Detector
from sanlite.tracking.tracker import Tracker
from sanlite.tracking.video import VideoReader
from sanlite.tracking.video.sources import identify

FEWEST_FRAMES = 5


def measure_tracking(detector: Detector, source: str, seconds: float) -> dict[str, Any]:
    """Track for `seconds`, playing a short file again. No frame is kept, so the memory is a real job's."""
    detector.warmup()
    times: list[float] = []
    faces, spent, again = 0, 0.0, identify(source).kind == "file"
    while not times or (again and (spent < seconds or len(times) < FEWEST_FRAMES)):
        tracker = Tracker(detector)
        with VideoReader(source, reconnect=0, planes=True) as reader:
            last = time.perf_counter()
            for timestamp, frame in reader:
                begun = time.perf_counter()
                faces += len(tracker.update(frame, timestamp))
                now = time.perf_counter()
                times.append(1e3 * (now - begun))
                spent, last = spent + now - last, now
                if spent >= seconds and len(times) >= FEWEST_FRAMES:
                    break
    return {
        "backend": detector.backend.name,
        "device": detector.backend.device,
        "precision": detector.backend.precision,
        "width": frame.shape[1],
        "height": frame.shape[0],
        "frames": len(times),
        "faces_per_frame": faces / len(times),
        "median_ms": float(np.median(times)),
        "p99_ms": float(np.percentile(times, 99)),
        "tracking_frames_per_second": 1e3 * len(times) / sum(times),
        "overall_frames_per_second": len(times) / spent,
        "peak_mb": peak_memory(),
    }
