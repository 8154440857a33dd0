"""Each library behind one interface. This file runs in the peers' environment too, and imports lazily so
that start-up can be timed.

A peer gets its frame already in RGB, and its clock stops before its points become an array. Ours start from
the decoder's BGR and stop with the arrays made. Only `raw_jobs`, which start from a JPEG or a camera's
buffer, put OpenCV's decoder or its colour conversion on a peer's clock.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

BATCH = 32
DLIB_MODEL = os.environ.get("DLIB_MODEL", "/usr/share/dlib/shape_predictor_68_face_landmarks.dat")

#: Takes a frame and a face's box in it, and gives something as long as the number of faces found.
Job = Callable[[Any, list[float]], Any]


class Sanlite:
    channels = "bgr"

    def __init__(self, model: str, threads: int) -> None:
        from sanlite import Detector

        self._open = lambda max_faces=None: Detector(
            model, device="cpu", threads=threads, max_faces=max_faces
        )
        self._detector = self._open()

    def still(self, frame: Any, box: list[float] | None = None) -> Any:
        return self._detector.predict(frame)

    def jobs(self) -> dict[str, Job]:
        from sanlite import Tracker

        detector = self._detector
        # With its one face in hand, this tracker stops looking for others, as MediaPipe does.
        one, many = Tracker(self._open(max_faces=1)), Tracker(detector)
        return {
            "still": self.still,
            "tracking": lambda frame, box: one.update(frame),
            "tracking, any faces": lambda frame, box: many.update(frame),
            "given box": lambda frame, box: detector.predict(frame, boxes=[box]),
            "batch of frames": lambda frame, box: detector.predict_batch([frame] * BATCH)[0],
            "batch of boxes": lambda frame, box: detector.predict(frame, boxes=[box] * BATCH),
        }

    def raw_jobs(self) -> dict[str, Job]:
        from sanlite import Tracker

        tracker = Tracker(self._open(max_faces=1))
        return {
            "JPEG": lambda content, box: self.still(content.data),
            "tracking NV12": lambda frame, box: tracker.update(frame, channels="nv12"),
        }

    def points(self, frame: Any) -> list[Any]:
        return self.still(frame).points.tolist()


class MediaPipe:
    channels = "rgb"

    def __init__(self) -> None:
        from mediapipe.python.solutions.face_mesh import FaceMesh

        self._mesh = FaceMesh

    @cached_property
    def _one(self) -> Any:
        return self._mesh(static_image_mode=True, max_num_faces=1)

    @cached_property
    def _several(self) -> Any:
        return self._mesh(static_image_mode=True, max_num_faces=4)

    def still(self, frame: Any, box: list[float] | None = None) -> Any:
        return self._one.process(frame).multi_face_landmarks or []

    def jobs(self) -> dict[str, Job]:
        tracker = self._mesh(static_image_mode=False, max_num_faces=1)
        return {
            "still": self.still,
            "tracking": lambda frame, box: tracker.process(frame).multi_face_landmarks or [],
        }

    def raw_jobs(self) -> dict[str, Job]:
        import cv2

        cv2.setNumThreads(1)
        track = self.jobs()["tracking"]
        return {
            "JPEG": lambda content, box: self.still(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)),
            "tracking NV12": lambda frame, box: track(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), box),
        }

    def points(self, frame: Any) -> list[Any]:
        """With depth, which helps the mapping to 68 points. The labelled face may not be the first."""
        height, width = frame.shape[:2]
        faces = self._several.process(frame).multi_face_landmarks or []
        return [[(p.x * width, p.y * height, p.z * width) for p in face.landmark] for face in faces]


class Dlib:
    channels = "rgb"

    def __init__(self) -> None:
        import dlib

        self._rectangle = dlib.rectangle
        self._find = dlib.get_frontal_face_detector()
        self._predict = dlib.shape_predictor(DLIB_MODEL)

    def still(self, frame: Any, box: list[float] | None = None) -> Any:
        return [self._predict(frame, found) for found in self._find(frame)]

    def jobs(self) -> dict[str, Job]:
        return {
            "still": self.still,
            "given box": lambda frame, box: [self._predict(frame, self._rectangle(*map(round, box)))],
        }

    def points(self, frame: Any) -> list[Any]:
        return [[(p.x, p.y) for p in face.parts()] for face in self.still(frame)]


PEERS: dict[str, Callable[[], MediaPipe | Dlib]] = {"mediapipe": MediaPipe, "dlib": Dlib}


def open_contestant(name: str, threads: int) -> Sanlite | MediaPipe | Dlib:
    return PEERS[name]() if name in PEERS else Sanlite(name, threads)
