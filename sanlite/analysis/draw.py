"""Landmarks drawn on a copy of their image, with strokes sized to each face."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from sanlite.analysis.gauges import draw_readings
from sanlite.analysis.points import check_faces
from sanlite.analysis.readings import MIN_SCORE
from sanlite.analysis.values import named_values
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.image import load_image
from sanlite.image.frame import to_bgr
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
_UNNAMED, _PUPIL, _GAZE = (150, 240, 110), (255, 255, 255), (60, 255, 255)
_EDGE = (40, 30, 30)
# Scores 0, 0.5 and 1: red, yellow, cyan. Red to green would be lost on colour-blind viewers.
_SCORE_RAMP = np.array([(50, 50, 255), (60, 220, 255), (255, 230, 70)])
_RAY = 0.7  # the length of a ray of gaze, in the face's size
_SHIFT = 4  # OpenCV takes sub-pixel positions as whole numbers with this many fractional bits
_SMALLEST_DOTTED_FACE = 110  # pixels; on a smaller one, dots run together and hide the contour

_Colour = Sequence[float]
_Line = tuple[list[int], _Colour]  # the points that it runs through


def draw(
    image: Any, faces: Faces, colour: str = "region", readings: bool = False, channels: str = "bgr"
) -> np.ndarray:
    """A new BGR image with each face's contours and points, and its pupils, gaze and id where it has them.

    Args:
        image: What `Detector.predict` takes, in host memory.
        colour: "region", or "score" for red (0) through yellow to cyan (1).
        readings: Also draw the head's axes, and gauges of how open the eyes and mouth are.
        channels: The layout of an array, as for `Detector.predict`.
    """
    if colour not in ("region", "score"):
        raise InputError(f"colour is {colour!r}; expected 'region' or 'score'")
    check_faces(faces)
    frame = load_image(image, channels)
    canvas = to_bgr(frame, "draw")
    if canvas is frame:
        canvas = canvas.copy()
    has_gaze = faces.pupils is not None and faces.readout is not None
    gazes = named_values(faces, ["gaze"]).rows if has_gaze else np.full((len(faces), 2), np.nan)
    for row, points in enumerate(faces.points):
        known = np.isfinite(points).all(axis=1)
        if not known.any():
            continue
        # The box gives the size where the points, being few, do not.
        extent = np.fmax(np.ptp(points[known], axis=0), faces.boxes[row, 2:] - faces.boxes[row, :2])
        size = min(float(extent.max()), 2 * max(canvas.shape))
        lines, colours = _by_region(faces.scheme)
        at = _fixed(points)
        if colour == "region" and known.all():
            strokes = [(at[line], tint) for line, tint in lines]
        else:  # piece by piece, which is slower
            colours = _score_colours(faces.scores[row]) if colour == "score" else colours
            pairs = np.array([pair for line, _ in lines for pair in pairwise(line)], int).reshape(-1, 2)
            pairs = pairs[known[pairs].all(axis=1)]
            strokes = list(zip(at[pairs], colours[pairs].mean(axis=1).tolist(), strict=True))
        dotted = known.copy()
        if size < _SMALLEST_DOTTED_FACE:
            dotted[[index for line, _ in lines for index in line]] = False
        _draw_marks(canvas, strokes, at[dotted], colours[dotted], size)
        if faces.pupils is not None and faces.pupil_scores is not None:
            _draw_gaze(canvas, faces.pupils[row][faces.pupil_scores[row] >= MIN_SCORE], gazes[row], size)
        if faces.ids is not None:
            _draw_label(canvas, str(faces.ids[row]), points[known].min(axis=0), size)
    if readings:
        draw_readings(canvas, faces)
    return canvas


@cache
def _by_region(scheme: Scheme) -> tuple[list[_Line], np.ndarray]:
    """A scheme's contours, and the colour of each point."""
    lines: list[_Line] = []
    colours = np.tile(_UNNAMED, (scheme.count, 1))
    for name, indices in scheme.regions.items():
        colours[list(indices)] = colour = _PARTS.get(name.rpartition("_")[2], _UNNAMED)
        closed = name.endswith(("eye", "lips")) or (name.endswith("brow") and scheme is WFLW98)
        # Sparse schemes have too few points for a contour, and a chosen subset may share their count.
        if len(indices) > 1 and (scheme in (IBUG68, WFLW98) or scheme.name == CUSTOM):
            lines.append(([*indices, *indices[:closed]], colour))
    return lines, colours


def _score_colours(scores: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(np.nan_to_num(scores), (0, 0.5, 1), ramp) for ramp in _SCORE_RAMP.T], axis=1)


def _fixed(points: np.ndarray) -> np.ndarray:
    """Positions as OpenCV takes them, with `_SHIFT`."""
    return np.rint(np.fmax(np.fmin(points, 1e6), -1e6) * 2**_SHIFT).astype(np.int32)


def _draw_gaze(canvas: np.ndarray, pupils: np.ndarray, gaze: np.ndarray, size: float) -> None:
    """A ray from each pupil. Seen end on, it shrinks to nothing."""
    pupils = pupils[np.isfinite(pupils).all(axis=1)]
    ends = _fixed(np.stack([pupils, pupils + _RAY * size * np.sin(np.radians(gaze)) * (1, -1)], axis=1))
    rays = [(ray, _GAZE) for ray in ends] if np.isfinite(gaze).all() else []
    _draw_marks(canvas, rays, ends[:, 0], np.array([_PUPIL] * len(ends)), size)


def _draw_marks(
    canvas: np.ndarray,
    lines: Sequence[tuple[np.ndarray, _Colour]],
    dots: np.ndarray,
    colours: np.ndarray,
    size: float,
) -> None:
    # An anti-aliased stroke spreads about a pixel beyond its nominal width.
    stroke, radius, edge = max(1, int(size / 200)), max(1.0, size / 130), max(1, int(size / 500))
    inner, outer, centres = round(radius * 2**_SHIFT), round((radius + 0.7 * edge) * 2**_SHIFT), dots.tolist()
    if size >= _SMALLEST_DOTTED_FACE:
        cv2.polylines(canvas, [line for line, _ in lines], False, _EDGE, stroke + edge, cv2.LINE_AA, _SHIFT)
    for centre in centres:
        cv2.circle(canvas, centre, outer, _EDGE, -1, cv2.LINE_AA, _SHIFT)
    for line, colour in lines:
        cv2.polylines(canvas, [line], False, colour, stroke, cv2.LINE_AA, _SHIFT)
    for centre, colour in zip(centres, colours.tolist(), strict=True):
        cv2.circle(canvas, centre, inner, colour, -1, cv2.LINE_AA, _SHIFT)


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
