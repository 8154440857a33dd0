"""A picture of the ways that the agents take."""

import colorsys
import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sanlite import geometry
from sanlite.agents.backend import AgentsBackend
from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.image import load_image
from sanlite.image.frame import to_bgr
from sanlite.pipeline.checks import check_boxes, check_landmarks
from sanlite.pipeline.pipeline import FrameCandidates

_SHIFT = 4  # OpenCV's fraction bits, for positions between pixels


def draw_paths(
    detector: Detector, image: Any, boxes: ArrayLike | None = None, landmarks: Sequence[int] | None = None
) -> np.ndarray:
    """A new BGR image with each agent's path in its own colour, from a ring to a white dot at its answer.

    `detector` holds an agents model. The other arguments are those of its `predict`.
    """
    backend = detector.backend
    if not isinstance(backend, AgentsBackend):
        raise InputError(f"only agents have paths; expected Detector('agents'), got {detector!r}")
    wanted = None if landmarks is None else check_landmarks(landmarks, backend.search.layout.count)
    frame = to_bgr(load_image(image), "draw_paths")
    recorder = copy.copy(backend)  # other threads may be using the Detector
    recorder.paths = []
    pipeline = replace(detector.pipeline, backend=recorder)
    candidates = pipeline.find(frame) if boxes is None else check_boxes(boxes, *frame.shape[:2])
    _, _, (faces,) = pipeline.detect([FrameCandidates(frame, candidates, boxes is not None)], wanted)
    canvas = frame.copy()
    for face in faces:
        placement = face.candidate.placement
        (affine,) = pipeline.model.crop.affines([placement])
        width = max(1, round(max(placement.width, placement.height) / 200))
        for index, path in enumerate(recorder.paths[face.row]):
            # Golden-ratio hues keep neighbours apart.
            colour = [255 * part for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.9, 1)]
            _draw_way(canvas, geometry.apply(affine, path[np.isfinite(path[:, 0])]), colour, width)
    return canvas


def _draw_way(canvas: np.ndarray, way: np.ndarray, colour: list[float], width: int) -> None:
    way = np.rint(way * 2**_SHIFT).astype(np.int32)
    cv2.polylines(canvas, [way], False, colour, width, cv2.LINE_AA, _SHIFT)
    marks = [(way[0], 3.0, colour, width), *((visit, 1.2, colour, cv2.FILLED) for visit in way[1:-1])]
    for centre, radius, paint, line in [*marks, (way[-1], 1.6, [255.0] * 3, cv2.FILLED)]:
        cv2.circle(
            canvas, centre.tolist(), round(radius * width * 2**_SHIFT), paint, line, cv2.LINE_AA, _SHIFT
        )
