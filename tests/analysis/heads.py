"""The mean face in three dimensions, for tests that need a head of known pose and expression."""

import cv2
import numpy as np

from sanlite import Faces
from sanlite.analysis import readout
from sanlite.analysis.mean_face import FIXED, mean_face
from sanlite.analysis.readout import Readout

NAMES = (
    *("browDownLeft", "browInnerUp", "eyeBlinkLeft", "eyeBlinkRight", "eyeLookUpLeft"),
    *("jawOpen", "mouthSmileLeft", "mouthSmileRight"),
)


def rotation(yaw=0, pitch=0, roll=0):
    """The documented turns, made by OpenCV's rotations rather than ours."""
    y, x, z = (cv2.Rodrigues(np.radians(v))[0] for v in ((0, -yaw, 0), (-pitch, 0, 0), (0, 0, roll)))
    return z @ x @ y


def head(jaw_drop=0.0):
    shape = np.zeros((68, 3))
    shape[list(FIXED)] = mean_face()[0]
    shape[[8, 55, 56, 57, 58, 59, 65, 66, 67], 1] += jaw_drop
    return shape


def posed(yaw=0, pitch=0, roll=0, jaw_drop=0.0):
    """As a distant camera sees it."""
    return (head(jaw_drop) @ rotation(yaw, pitch, roll).T)[:, :2] * 80 + (300, 200)


def with_pupils(points):
    """(..., 68, D) points and, after them, the middle of each eye."""
    return np.concatenate([points, points[..., [[36, 39], [42, 45]], :].mean(axis=-2)], axis=-2)


def constant_readout(count=70, gaze=(0, 0), level=0.5):
    """It gives every upright face this gaze, the mean face's depth, and all expressions at one level."""
    template = np.zeros(count, np.complex64)
    template[[36, 45]] = -1, 1
    last = np.float32([*gaze, *head()[:, 2], *[level] * len(NAMES)])
    weights = tuple(np.zeros(shape, np.float32) for shape in ((2 * count, 1), (1, 1), (1, len(last))))
    return Readout(template, weights, (np.zeros(1, np.float32), np.zeros(1, np.float32), last), NAMES)


def read_face(points, gaze=(0, 0), level=0.5):
    """A tracked face with pupils, from a model with a `constant_readout`."""
    digest, points = f"{gaze} {level}", np.float32(with_pupils(points))[None]
    readout._READ[digest] = constant_readout(70, gaze, level)
    scores, rest = np.full((1, 70), 0.9), (np.zeros((1, 4)), np.ones(1), np.array([7]))
    return Faces(points[:, :68], scores[:, :68], *rest, points[:, 68:], scores[:, 68:], ("made up", digest))
