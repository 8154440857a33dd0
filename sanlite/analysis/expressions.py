"""Gaze, depth and expressions: what a model's readout makes of its points, less what cannot be seen."""

import numpy as np

from sanlite.analysis.readings import readings
from sanlite.analysis.readout import Outputs, readout_of
from sanlite.errors import InputError
from sanlite.faces import Faces


def _outputs(faces: Faces) -> Outputs:
    points = faces.points if faces.pupils is None else np.concatenate([faces.points, faces.pupils], axis=1)
    return readout_of(faces)(np.ascontiguousarray(points, np.float32))


def gaze(faces: Faces) -> np.ndarray:
    """(N, 2) yaw and pitch in degrees, towards the picture's right and top. NaN if no eye is seen."""
    if faces.pupil_scores is None:
        raise InputError("gaze needs pupils, and the model of these faces gives none")
    return np.where((faces.pupil_scores >= 0.5).any(axis=1, keepdims=True), _outputs(faces).gaze, np.nan)


def points_3d(faces: Faces) -> np.ndarray:
    """(N, K, 3): x and y as they are, and z in the same pixels, away from the camera, with a mean of 0."""
    return np.concatenate([faces.points, _outputs(faces).depth[..., None]], axis=2)


def expressions(faces: Faces) -> dict[str, np.ndarray]:
    """Each expression that the model reads well, under ARKit's name: (N,) from 0 to 1."""
    values = np.where(np.isnan(readings(faces).yaw), np.nan, _outputs(faces).expressions.T)
    return dict(zip(readout_of(faces).names, values, strict=True))
