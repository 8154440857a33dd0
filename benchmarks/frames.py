"""Whole calls on one core, by the frame's size and layout, and beside MediaPipe."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from benchmarks.common import parser, read_clips, save, table
from benchmarks.peers.client import Ask, contestant
from benchmarks.peers.worker import WARM_CALLS
from sanlite import Detector, Tracker

FRAMES, ROUNDS = 14, 2  # in a turn; turns for each contestant and clip


def to_nv12(bgr: np.ndarray) -> np.ndarray:
    pixels, height = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), len(bgr)
    pixels[height:] = pixels[height:].reshape(2, -1).T.reshape(height // 2, -1)
    return pixels


def enlarged(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    """As wide as asked, and cut off below, where the clips show no face."""
    return cv2.resize(frame, (width, width * frame.shape[0] // frame.shape[1]))[:height].copy()


def turn(call: Callable[[np.ndarray], Any], frames: Sequence[np.ndarray]) -> list[float]:
    """Milliseconds of the calls that give something. As for the peer, each gets a fresh copy."""
    times = []
    for stored in frames:
        frame, begun = stored.copy(), time.perf_counter()
        if len(call(frame)):
            times.append(1e3 * (time.perf_counter() - begun))
    return times[WARM_CALLS:]


def take_turns(
    job: str, frames: list[np.ndarray], detectors: dict[str, Detector], ask: Ask
) -> Iterator[tuple[str, list[float]]]:
    """MediaPipe gets its stills as RGB for nothing. For NV12 it pays for OpenCV's conversion."""
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, frames)
        calls: dict[str, Callable[[np.ndarray], Any]] = {name: one.predict for name, one in detectors.items()}
        if job == "tracking":
            frames = [to_nv12(frame) for frame in frames]
            calls = {name: partial(Tracker(one).update, channels="nv12") for name, one in detectors.items()}
            calls["conversion"] = partial(cv2.cvtColor, code=cv2.COLOR_YUV2RGB_NV12)
        for _ in range(ROUNDS):
            yield "peer", [ms for ms, found in ask("turn", job, file.name, [None] * len(frames), 9) if found]
            yield from ((name, turn(call, frames)) for name, call in calls.items())


def beside_mediapipe(clips: list[list[np.ndarray]], detectors: dict[str, Detector], ask: Ask) -> list[dict]:
    rows = []
    for job, width, height in ("still", 640, 480), ("still", 1920, 1440), ("tracking", 1920, 1080):
        times = defaultdict(list)
        for clip in clips:
            frames = [
                enlarged(frame, width, height)
                for frame in clip[:: len(clip) // FRAMES if job == "still" else 1][:FRAMES]
            ]
            for name, taken in take_turns(job, frames, detectors, ask):
                times[name] += taken
        peer = np.median(times["peer"]) + np.median(times.get("conversion", 0))
        for name in detectors:
            ours = np.median(times[name])
            case = {"job": job, "frame": f"{width}x{height}" + " NV12" * (job == "tracking"), "model": name}
            rows.append(case | {"ms": ours, "MediaPipe ms": peer, "times as fast": peer / ours})
    return rows


def by_layout(frame: np.ndarray, detectors: dict[str, Detector]) -> list[dict]:
    bgr = enlarged(frame, 3840, 2160)
    layouts = {
        "BGR": (bgr, "bgr"),
        "RGB": (cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), "rgb"),
        "reversed view": (cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)[..., ::-1], "bgr"),
        "BGRA": (cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA), "bgr"),
        "gray": (cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), "bgr"),
        "NV12": (to_nv12(bgr), "nv12"),
        "I420": (cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), "i420"),
        "YUYV": (cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_YUYV), "yuyv"),
        "uint16": (bgr * np.uint16(257), "bgr"),
        "float32": (bgr / np.float32(255), "bgr"),
    }
    rows = []
    for model, detector in detectors.items():
        times = defaultdict(list)
        for _ in range(7):  # in turn, so that no frame is left in the cache
            for name, (image, channels) in layouts.items():
                begun = time.perf_counter()
                assert len(detector.predict(image, channels=channels)), f"no face in {name}"
                times[name].append(1e3 * (time.perf_counter() - begun))
        medians = {name: np.median(own) for name, own in times.items()}
        rows += [
            {"model": model, "3840x2160 as": name, "ms": ms, "over BGR": ms / medians["BGR"]}
            for name, ms in medians.items()
        ]
    return rows


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=["san", "san-tiny"])
    options.add_argument("--peers-python", help="of an environment with mediapipe 0.10.21")
    given = options.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    cv2.setNumThreads(1)
    clips = read_clips(given.data)
    detectors = {model: Detector(model, device="cpu", threads=1) for model in given.models}
    result = {"layouts": by_layout(clips[-1][0], detectors)}
    if given.peers_python:
        with contestant("mediapipe", given.peers_python, 1) as ask:
            result["beside MediaPipe"] = beside_mediapipe(clips, detectors, ask)
    print("\n\n".join(map(table, result.values())))
    save("frames", result)


if __name__ == "__main__":
    main()
