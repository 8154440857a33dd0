"""Readings drawn beside a face: the head's axes, and a gauge for each eye and the mouth."""

import cv2
import numpy as np

from sanlite.analysis.points import as_complex
from sanlite.analysis.pose import axis_depths, fit_heads, rigid_face
from sanlite.analysis.readings import readings
from sanlite.faces import Faces

_EDGE, _WHITE, _GRAY = (40, 30, 30), (255, 255, 255), (150, 150, 150)
# In the head's own space, with the usual colours: x red, y green, and blue for where the nose points.
_AXES = (((1, 0, 0), (70, 70, 255)), ((0, 1, 0), (90, 220, 90)), ((0, 0, -1), (255, 150, 50)))
# A reading, its letter, the value that fills the gauge, and its colour.
_GAUGES = (
    ("right_eye", "R", 0.4, (150, 240, 110)),
    ("left_eye", "L", 0.4, (150, 240, 110)),
    ("mouth", "M", 0.8, (140, 110, 255)),
)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_readings(canvas: np.ndarray, faces: Faces) -> None:
    """A reading that should not be believed gets no axes, or a question mark in its gauge."""
    values = readings(faces)
    for row, points in enumerate(faces.points):
        points = points[np.isfinite(points).all(axis=1)].clip(-1e6, 1e6)
        if not len(points):
            continue
        size = min(float(np.ptp(points, axis=0).max()), max(canvas.shape))
        if np.isfinite(values.yaw[row]):
            regions = faces.scheme.regions
            nose = regions["nose_bridge"][-1] if "nose_bridge" in regions else regions["nose_base"][1]
            axes = fit_heads(as_complex(faces.points[row]), rigid_face(faces.scheme))[0].axes
            rotation = np.array([np.real(axes), np.imag(axes), axis_depths(*axes)])
            _draw_axes(canvas, faces.points[row, nose].clip(-1e6, 1e6), rotation, size)
        _draw_gauges(canvas, points, [getattr(values, name)[row] for name, *_ in _GAUGES], size)


def _draw_axes(canvas: np.ndarray, origin: np.ndarray, rotation: np.ndarray, size: float) -> None:
    stroke, start = max(1, round(size / 70)), np.rint(origin * 16).astype(int).tolist()
    for axis, colour in sorted(_AXES, key=lambda each: -(rotation[2] @ each[0])):  # the farthest first
        end = np.rint((origin + 0.55 * size * rotation[:2] @ axis) * 16).astype(int).tolist()
        cv2.line(canvas, start, end, _EDGE, stroke + 1 + stroke // 2, cv2.LINE_AA, 4)
        cv2.line(canvas, start, end, colour, stroke, cv2.LINE_AA, 4)


def _draw_gauges(canvas: np.ndarray, points: np.ndarray, values: list[float], size: float) -> None:
    line = max(13, round(size / 9))  # the height of one gauge
    pad, width = line // 4, 5 * line
    height = len(values) * line + pad
    # Under the chin or, with no room there, above the face. Always inside the picture.
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    below = bottom + line / 2
    y = below if below + height <= canvas.shape[0] else top - 0.35 * size - height
    x = int(np.clip((left + right - width) / 2, 0, max(canvas.shape[1] - width, 0)))
    y = int(np.clip(y, 0, max(canvas.shape[0] - height, 0)))
    cv2.rectangle(canvas, (x, y), (x + width, y + height), _EDGE, -1)

    scale, weight = line / 36, max(1, line // 18)
    start, end = x + line + pad, x + width - pad
    for index, (value, (_, letter, full, colour)) in enumerate(zip(values, _GAUGES, strict=True)):
        upper, lower = y + index * line + pad, y + (index + 1) * line
        cv2.putText(canvas, letter, (x + pad, lower), _FONT, scale, _WHITE, weight, cv2.LINE_AA)
        if np.isnan(value):
            cv2.putText(canvas, "?", (start, lower), _FONT, scale, _GRAY, weight, cv2.LINE_AA)
        else:
            cv2.rectangle(canvas, (start, upper), (end, lower), (90, 80, 80), -1)
            filled = start + round(min(value / full, 1) * (end - start))
            cv2.rectangle(canvas, (start, upper), (filled, lower), colour, -1)
