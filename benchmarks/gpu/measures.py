"""Timings of whole Detector calls on the host's clock, from host frames to points in host memory."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import cv2
import numpy as np

from sanlite import Detector, geometry
from sanlite.assets import PORTRAIT
from sanlite.backends.cuda.pipeline import BATCHES, CudaBackend
from sanlite.evaluation.doctor import PORTRAIT_BOX
from sanlite.image import read_image

Figures = dict[str, Any]
Job = dict[str, Callable[[], Figures]]

BATCH = 256


def timed(call: Callable[[], object], seconds: float = 0.25) -> Figures:
    """The first third of the time warms the caches and the GPU's clock, and is not counted."""
    call()
    times, start = [], time.perf_counter()
    while len(times) < 9 or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    median, p99 = np.percentile(times[len(times) // 3 :], [50, 99]) * 1000
    return {"median_ms": round(median, 4), "p99_ms": round(p99, 4)}


def median_ms(call: Callable[[], object], seconds: float = 0.1) -> float:
    return timed(call, seconds)["median_ms"]


class Scenes:
    """640x480 frames of the portrait with a 170-pixel face, each shifted, and the tight box of each face."""

    def __init__(self, detector: Detector, count: int = 32) -> None:
        portrait = read_image(PORTRAIT)
        box = geometry.tight_boxes(detector.predict(portrait, PORTRAIT_BOX).points[0])
        shifts = np.random.default_rng(0).uniform([-140, -20], [-30, 60], (count, 2))
        moves = [np.array([[1.8, 0, x], [0, 1.8, y]]) for x, y in shifts]
        self.frames = [cv2.warpAffine(portrait, move, (640, 480)) for move in moves]
        self.boxes = [(box * 1.8 + np.tile(shift, 2))[None] for shift in shifts]
        self.next = itertools.cycle(zip(self.frames, self.boxes, strict=True)).__next__

        # A 1920x1080 crowd of BATCH faces that do not overlap, each about 60 pixels.
        side = 1.3 * (box[2:] - box[:2]).max()
        scale, corner = 80 / side, (box[:2] + box[2:] - side) / 2
        tile = cv2.warpAffine(portrait, np.column_stack([np.eye(2) * scale, -corner * scale]), (80, 80))
        self.crowd = np.ascontiguousarray(np.tile(tile, (14, 24, 1))[:1080])
        cells = np.array([(i % 24, i // 24) for i in range(BATCH)]) * 80
        self.crowd_boxes = (box - np.tile(corner, 2)) * scale + np.tile(cells, 2)


def crops_per_face(detector: Detector, frame: np.ndarray, boxes: np.ndarray) -> float:
    """Above 1 where a poor crop made the Detector look again."""
    with mock.patch.object(detector.backend, "locate", wraps=detector.backend.locate) as locate:
        detector.predict(frame, boxes)
    return sum(len(call.args[1]) for call in locate.call_args_list) / len(boxes)


def detector_job(model: str, backend: str, precision: str) -> Job:
    start = time.monotonic()
    detector = Detector(model, backend, "cuda", precision)
    scenes = Scenes(detector)
    ready = time.monotonic()
    if backend == "tensorrt":  # TensorRT-RTX compiles for each shape, so spare it the views that go unused
        detector.predict(scenes.frames[0])
        for count in BATCHES:
            detector.predict(scenes.crowd, scenes.crowd_boxes[:count])
    else:
        detector.warmup()
    start_up = {"first_result_s": round(ready - start, 1), "warmup_s": round(time.monotonic() - ready, 1)}

    def one_box() -> Figures:
        figures = timed(lambda: detector.predict(*scenes.next()), 0.6)
        return {**figures, "crops_per_face": crops_per_face(detector, *scenes.next())}

    def whole_predict() -> Figures:
        faces = len(detector.predict(scenes.frames[0]))
        return {**timed(lambda: detector.predict(scenes.next()[0])), "faces": faces}

    def batches() -> Figures:
        count = 128
        frames = [scenes.frames[i % 32].copy() for i in range(count)]
        boxes = [scenes.boxes[i % 32] for i in range(count)]
        one = median_ms(lambda: detector.predict(scenes.crowd, scenes.crowd_boxes), 0.3)
        many = median_ms(lambda: detector.predict_batch(frames, boxes))
        return {
            "one_frame_faces_per_s": round(BATCH / one * 1000),
            "frame_each_faces_per_s": round(count / many * 1000),
            "crops_per_face": crops_per_face(detector, scenes.crowd, scenes.crowd_boxes),
        }

    def changing_count() -> Figures:
        """Each count's very first call is in `worst_first_ms`."""

        def once(count: int) -> float:
            before = time.perf_counter()
            detector.predict(scenes.crowd, scenes.crowd_boxes[:count])
            return round((time.perf_counter() - before) * 1000, 3)

        counts = np.random.default_rng(0).permutation(np.arange(1, 41)).tolist()
        first, *later = [{count: once(count) for count in counts} for _ in range(4)]
        steady = {count: float(np.median([times[count] for times in later])) for count in counts}
        worst = {"worst_first_ms": max(first.values()), "worst_steady_ms": max(steady.values())}
        return {**worst, **{f"{count}_faces_ms": steady[count] for count in (1, 2, 4, 7, 16, 40)}}

    def stages(frame: np.ndarray, boxes: np.ndarray) -> Figures:
        """Nested: the graph and the upload are inside `locate`, which is inside `predict`."""
        gpu, pipeline = detector.backend._gpu, detector.backend._state
        size = detector.bundle.meta["input_size"]
        frames, affines = (
            [frame] * len(boxes),
            geometry.box_affines(boxes, detector.bundle.meta["crop"], size),
        )
        figures = {
            "predict_ms": median_ms(lambda: detector.predict(frame, boxes)),
            "locate_ms": median_ms(lambda: detector.backend.locate(frames, affines)),
        }
        with gpu.current():
            load = pipeline._staging.load
            figures["upload_ms"] = median_ms(lambda: (load(frames, affines, size, size), gpu.synchronize()))
            figures["graph_ms"] = median_ms(pipeline._batch(len(boxes))._run)
        return figures

    job: Job = {"start_up": lambda: start_up, "one_box": one_box}
    if precision == "fp16" and has_torch_gpu():
        from benchmarks.gpu import torch_measures

        job["against_eager"] = torch_measures.against_eager(detector, scenes)
    job |= {"batches": batches, "whole_predict": whole_predict, "changing_count": changing_count}
    if isinstance(detector.backend, CudaBackend):
        job["stages_one"] = lambda: stages(*scenes.next())
        job["stages_batch"] = lambda: stages(scenes.crowd, scenes.crowd_boxes)
        if "against_eager" in job:
            job["device_frame"] = lambda: torch_measures.device_frame(detector, scenes)
            if model == "san-tiny":  # last: the profiler slows whatever follows it
                job["kernels"] = lambda: torch_measures.kernels(detector, scenes)
    return job


def has_torch_gpu() -> bool:
    try:
        import torch
    except ImportError:
        return False
    return torch.cuda.is_available()
