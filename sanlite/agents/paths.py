"""A picture of the ways that the agents take."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sanlite import geometry
from sanlite.agents.backend import AgentsBackend
from sanlite.agents.observation import Pyramid
from sanlite.detector import Detector
from sanlite.errors import InputError, SanliteError
from sanlite.image import load_image
from sanlite.pipeline.checks import check_landmarks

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
    if not backend.search.networks:
        raise SanliteError("this Detector is closed; make a new one")
    wanted = None if landmarks is None else check_landmarks(landmarks, backend.search.layout.count)
    frame = backend.on_host(load_image(image))
    canvas = frame.copy()
    candidates = detector.candidates(frame, boxes)
    placements = [candidate.placement for candidate in candidates]
    kept, _ = detector.judge.choose(candidates, boxes is not None, [0.0] * len(candidates), placements)
    for placement in (placements[row] for row in kept):
        (affine,) = affines = detector.placer.affines([placement])
        found = backend.search.run(Pyramid(backend.crops([frame], affines)), wanted)
        width = max(1, round(max(placement[2:4]) / 200))
        for index, (visits, point) in enumerate(zip(found.visits[0], found.points[0], strict=True)):
            way = np.vstack([visits[np.isfinite(visits[..., 0])], point])
            # Golden-ratio hues keep neighbours apart.
            colour = [255 * part for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.9, 1)]
            _draw_way(canvas, geometry.apply(affine, way), colour, width)
    return canvas


def _draw_way(canvas: np.ndarray, way: np.ndarray, colour: list[float], width: int) -> None:
    way = np.rint(way * 2**_SHIFT).astype(np.int32)
    cv2.polylines(canvas, [way], False, colour, width, cv2.LINE_AA, _SHIFT)
    marks = [(way[0], 3.0, colour, width), *((visit, 1.2, colour, cv2.FILLED) for visit in way[1:-1])]
    for centre, radius, paint, line in [*marks, (way[-1], 1.6, [255.0] * 3, cv2.FILLED)]:
        cv2.circle(
            canvas, centre.tolist(), round(radius * width * 2**_SHIFT), paint, line, cv2.LINE_AA, _SHIFT
        )
