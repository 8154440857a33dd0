"""Landmarks drawn on a copy of their image, with strokes sized to each face."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from sanlite.analysis.gauges import draw_readings
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.image import load_image
from sanlite.schemes import CUSTOM, IBUG68, WFLW98, Scheme

# BGR, by the last word of a region's name. Light enough to show on any skin, over a dark edge.
_PARTS = {
    "jaw": (255, 205, 90),
    "brow": (70, 200, 255),
    "bridge": (255, 160, 200),
    "tip": (255, 160, 200),
    "base": (255, 160, 200),
    "eye": (150, 240, 110),
    "pupil": (150, 240, 110),
    "lips": (140, 110, 255),
}
_UNNAMED = (150, 240, 110)
_EDGE = (40, 30, 30)
# Scores 0, 0.5 and 1: red, yellow, cyan. Red to green would be lost on colour-blind viewers.
_SCORE_RAMP = np.array([(50, 50, 255), (60, 220, 255), (255, 230, 70)])
_SHIFT = 4  # OpenCV takes sub-pixel positions as whole numbers with this many fractional bits
_SMALLEST_DOTTED_FACE = 110  # pixels; on a smaller one, dots run together and hide the contour


def draw(image: Any, faces: Faces, colour: str = "region", readings: bool = False) -> np.ndarray:
    """A new BGR image with each face's contours, points and, from a Tracker, id.

    Args:
        image: What `Detector.predict` takes, in host memory; an array is BGR.
        colour: "region", or "score" for red (0) through yellow to cyan (1).
        readings: Also draw the head's axes, and gauges of how open the eyes and mouth are.
    """
    if colour not in ("region", "score"):
        raise InputError(f"colour is {colour!r}; expected 'region' or 'score'")
    frame = load_image(image)
    if not isinstance(frame, np.ndarray):
        raise InputError("cannot draw on an image in GPU memory; copy it to the host first")
    canvas = frame.copy()
    scheme = faces.scheme
    segments = list(_segments(scheme))
    for row, points in enumerate(faces.points):
        known = np.isfinite(points).all(axis=1)
        if not known.any():
            continue
        # The box gives the size where the points, being few, do not.
        size = float(
            np.fmax(np.ptp(points[known], axis=0), faces.boxes[row, 2:] - faces.boxes[row, :2]).max()
        )
        size = min(size, 2 * max(canvas.shape))
        colours = _region_colours(scheme) if colour == "region" else _score_colours(faces.scores[row])
        _draw_face(canvas, points, known, segments, colours, size)
        if faces.ids is not None:
            _draw_label(canvas, str(faces.ids[row]), points[known].min(axis=0), size)
    if readings:
        draw_readings(canvas, faces)
    return canvas


def _segments(scheme: Scheme) -> Iterator[tuple[int, int]]:
    # Sparse schemes have too few points for a contour, and a chosen subset may share their count.
    if scheme not in (IBUG68, WFLW98) and scheme.name != CUSTOM:
        return
    for name, indices in scheme.regions.items():
        yield from pairwise(indices)
        if name.endswith(("eye", "lips")) or (name.endswith("brow") and scheme is WFLW98):
            yield indices[-1], indices[0]


def _region_colours(scheme: Scheme) -> np.ndarray:
    colours = np.tile(_UNNAMED, (scheme.count, 1))
    for name, indices in scheme.regions.items():
        colours[list(indices)] = _PARTS.get(name.rpartition("_")[2], _UNNAMED)
    return colours


def _score_colours(scores: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(np.nan_to_num(scores), (0, 0.5, 1), ramp) for ramp in _SCORE_RAMP.T], axis=1)


def _draw_face(
    canvas: np.ndarray,
    points: np.ndarray,
    known: np.ndarray,
    segments: list[tuple[int, int]],
    colours: np.ndarray,
    size: float,
) -> None:
    at = np.rint(np.nan_to_num(points).clip(-1e6, 1e6) * 2**_SHIFT).astype(int).tolist()
    segments = [(a, b) for a, b in segments if known[a] and known[b]]
    joined = {index for segment in segments for index in segment}
    dotted = size >= _SMALLEST_DOTTED_FACE
    dots = [index for index in np.flatnonzero(known).tolist() if dotted or index not in joined]
    # An anti-aliased stroke spreads about a pixel beyond its nominal width.
    stroke, radius = max(1, int(size / 200)), max(1.0, size / 130)
    edge = max(1, int(size / 500))

    if dotted:
        for a, b in segments:
            cv2.line(canvas, at[a], at[b], _EDGE, stroke + edge, cv2.LINE_AA, _SHIFT)
    for index in dots:
        cv2.circle(
            canvas, at[index], round((radius + 0.7 * edge) * 2**_SHIFT), _EDGE, -1, cv2.LINE_AA, _SHIFT
        )
    for a, b in segments:
        cv2.line(canvas, at[a], at[b], ((colours[a] + colours[b]) / 2).tolist(), stroke, cv2.LINE_AA, _SHIFT)
    for index in dots:
        cv2.circle(
            canvas, at[index], round(radius * 2**_SHIFT), colours[index].tolist(), -1, cv2.LINE_AA, _SHIFT
        )


def _draw_label(canvas: np.ndarray, text: str, corner: np.ndarray, size: float) -> None:
    scale = max(0.4, size / 250)
    weight, pad = max(1, round(scale * 1.5)), max(2, round(scale * 6))
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, weight)
    width, height = width + 2 * pad, height + 2 * pad
    # Above the brows, but inside the picture.
    x = int(np.clip(corner[0], 0, max(canvas.shape[1] - width, 0)))
    y = int(np.clip(corner[1] - 0.1 * size - height, 0, max(canvas.shape[0] - height, 0)))
    cv2.rectangle(canvas, (x, y), (x + width, y + height), _EDGE, -1)
    origin = (x + pad, y + height - pad)
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), weight, cv2.LINE_AA)
