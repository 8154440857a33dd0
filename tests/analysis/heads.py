"""The mean face in three dimensions, for tests that need a head of known pose and expression."""

import cv2
import numpy as np

from sanlite.analysis.mean_face import FIXED, mean_face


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
