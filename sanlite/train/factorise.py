"""Derive the 3D mean face for head pose from 2D training labels, and rewrite sanlite/analysis/mean_face.csv.

    python -m sanlite.train.factorise DATA

Every labelled face is taken as one rigid, symmetric shape seen by a distant camera. Rotations and shape are
fitted in turn. Near-frontal photos alone leave the depth uncertain; the profiles settle it.
"""

import argparse
from pathlib import Path

import numpy as np

from sanlite.analysis import mean_face
from sanlite.analysis.pose import euler_angles, fit_rotations
from sanlite.files import atomic
from sanlite.formats import read_annotations
from sanlite.schemes import IBUG68

PHOTOS = ("300w/afw", "300w/helen/trainset", "300w/lfpw/trainset")
PROFILES = "profiles"
# The jaw line is a silhouette, which slides over the face as it turns. Only the chin is a fixed spot.
FIXED = (8, *range(17, 68))
_ROUNDS = 40


def factorise(photos: np.ndarray, profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and weights of the `FIXED` points, from (N, 68, 2) labels. The median photo has no pitch."""
    assert IBUG68.mirror is not None
    mirror = [FIXED.index(IBUG68.mirror[index]) for index in FIXED]
    eyes = [FIXED.index(36), FIXED.index(45)]
    labels = np.concatenate([photos, profiles])[:, FIXED].astype(np.float64)

    # Start flat but for the nose: 2D views cannot tell a face from its hollow mask.
    shape = np.pad(labels[: len(photos)].mean(axis=0), ((0, 0), (0, 1)))
    shape[np.isin(FIXED, range(27, 36)), 2] = -0.2 * np.ptp(shape[eyes, 0])
    weights = np.ones(len(FIXED))
    for _ in range(_ROUNDS):
        shape, variances = _refit(labels, shape, weights)
        shape = (shape + shape[mirror] * (-1, 1, 1)) / 2
        shape = (shape - shape[eyes].mean(axis=0)) / np.ptp(shape[eyes, 0])
        # Points that move with expression or differ between people count for less.
        weights = 1 / (variances + variances[mirror] + 1e-9)

    pitch = np.radians(np.median(euler_angles(fit_rotations(labels[: len(photos)], shape, weights))[:, 1]))
    cos, sin = np.cos(pitch), np.sin(pitch)
    return shape @ np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]).T, weights / weights.max()


def _refit(labels: np.ndarray, shape: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best shape under the cameras that fit `shape`, and each point's mean squared residual."""
    cameras = fit_rotations(labels, shape, weights)[:, :2]
    seen = labels - np.average(labels, axis=1, weights=weights)[:, None]
    projected = (shape - np.average(shape, axis=0, weights=weights)) @ cameras.swapaxes(1, 2)
    scales = ((projected * seen).sum(axis=2) @ weights) / ((projected**2).sum(axis=2) @ weights)
    seen /= scales[:, None, None]
    stacked = seen.swapaxes(1, 2).reshape(-1, len(shape))
    shape = np.linalg.lstsq(cameras.reshape(-1, 3), stacked, rcond=None)[0].T
    return shape, ((shape @ cameras.swapaxes(1, 2) - seen) ** 2).sum(axis=2).mean(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds 300w and profiles")
    data = parser.parse_args().data
    photos, profiles = (
        np.array([face.points for folder in folders for face in read_annotations(data / folder)])
        for folders in (PHOTOS, (PROFILES,))
    )
    rows = np.column_stack([FIXED, *factorise(photos, profiles)]).round(4) + 0.0  # turns -0.0 into 0.0
    with atomic(mean_face.TABLE) as temporary:
        np.savetxt(temporary, rows, "%g", ",", header="point,x,y,z,weight")


if __name__ == "__main__":
    main()
