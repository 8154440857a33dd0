"""Gaze, depth and expressions: what a model's readout makes of its points, less what cannot be seen."""

from functools import cache
from math import isnan, nan

import numpy as np

from sanlite.analysis.points import remembered
from sanlite.analysis.readings import FAR_EYE_YAW, MIN_SCORE, reading_rows
from sanlite.analysis.readout import Outputs, readout_of
from sanlite.errors import InputError
from sanlite.faces import Faces

PUPIL_SHOWS = 0.1  # a pupil is behind the lids of an eye that is less open
# What an expression needs in view: the first of these whose start and end its name has.
_PARTS = [(start, side) for start in ("eyeLook", "eye", "brow") for side in ("Right", "Left")]
_PARTS += [("brow", ""), ("", "")]


def gaze(faces: Faces) -> np.ndarray:
    """(N, 2) yaw and pitch in degrees, towards the picture's right and top. (0, 0) looks at the camera.

    NaN if no pupil is seen.
    """
    if isinstance(faces, Faces) and faces.readout and faces.pupils is None:
        raise InputError("gaze needs pupils, and the model of these faces gives none")
    return outputs(faces).gaze.copy()


def points_3d(faces: Faces) -> np.ndarray:
    """(N, K, 3): x and y as they are, and z in the same pixels, away from the camera, with a mean of 0."""
    depth = outputs(faces).depth
    return np.concatenate([faces.points, depth[..., None]], axis=2)


def expressions(faces: Faces) -> dict[str, np.ndarray]:
    """Each expression that the model reads well, under ARKit's name: (N,) from 0 to 1, or NaN if hidden."""
    values = outputs(faces).expressions.T.copy()
    return dict(zip(readout_of(faces).names, values, strict=True))


@remembered
def outputs(faces: Faces) -> Outputs:
    """The readout's, with NaN for what is hidden."""
    readout = readout_of(faces)
    points = faces.points if faces.pupils is None else np.concatenate([faces.points, faces.pupils], axis=1)
    if (given := points.shape[1]) != len(readout.template):
        raise InputError(f"the readout reads {len(readout.template)} points, and these faces have {given}")
    with np.errstate(all="ignore"):  # points that are not finite, or all in one place, have no pose
        found = readout(np.ascontiguousarray(points, np.float32))
    brows = [faces.scheme.regions[name] for name in ("right_brow", "left_brow")]
    pupil_scores = [(1, 1)] * len(faces) if faces.pupil_scores is None else faces.pupil_scores.tolist()
    for row, (yaw, _, _, *eyes, mouth) in enumerate(reading_rows(faces)):
        if isnan(yaw):
            found.gaze[row] = found.depth[row] = found.expressions[row] = nan
            continue
        scores = faces.scores[row].tolist()
        seen = [
            eye >= PUPIL_SHOWS and score >= MIN_SCORE
            for eye, score in zip(eyes, pupil_scores[row], strict=True)
        ]
        seen += [not isnan(eye) for eye in eyes]
        for brow, near in zip(brows, (yaw >= -FAR_EYE_YAW, yaw <= FAR_EYE_YAW), strict=True):
            seen.append(near and sum(scores[brow[0] : brow[-1] + 1]) >= MIN_SCORE * len(brow))
        seen += [any(seen[-2:]), not isnan(mouth)]
        if not any(seen[:2]):
            found.gaze[row] = nan
        if not all(seen):
            found.expressions[row, ~np.take(seen, _parts(readout.names))] = nan
    return found


@cache
def _parts(names: tuple[str, ...]) -> list[int]:
    return [[name.startswith(a) and name.endswith(b) for a, b in _PARTS].index(True) for name in names]
