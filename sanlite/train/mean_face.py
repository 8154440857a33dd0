"""Derive the mean face for head pose from 3D labels, and rewrite sanlite/analysis/mean_face.csv.

python -m sanlite.train.mean_face DATA/open/faces/labels.npz
"""

import argparse
from pathlib import Path

import numpy as np

from sanlite.analysis.mean_face import FIXED, TABLE
from sanlite.analysis.pose import euler_angles
from sanlite.files import StrPath, atomic
from sanlite.schemes import IBUG68

_ROUNDS = 4


def training_labels(path: StrPath) -> dict[str, np.ndarray]:
    """The labels of the faces that have points and are no test faces."""
    with np.load(path) as file:
        rows = np.isfinite(file["points"]).all(axis=(1, 2)) & ~np.char.startswith(file["image"], "test/")
        labels = {name: file[name][rows] for name in ("image", "points", "expressions")}
        return labels | {"points": labels["points"].astype(float), "names": file["expression_names"]}


def face_forward(
    points: np.ndarray, shape: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(N, K, 3) faces turned and scaled onto a shape of the `FIXED` points, and their (N, 3) head pose."""
    weights = 1 / variance / (1 / variance).sum()  # a point that varies counts for less
    middle, centred = weights @ shape, points - (weights @ points[:, FIXED])[:, None]
    left, stretch, right = np.linalg.svd(centred[:, FIXED].swapaxes(1, 2) * weights @ (shape - middle))
    rotations, scales = left @ right, stretch.sum(axis=1) / (weights @ (shape - middle) ** 2).sum()
    angles = [euler_angles(*axes) for axes in (rotations[:, 0] + 1j * rotations[:, 1]).tolist()]
    return centred @ rotations / scales[:, None, None] + middle, np.array(angles)


def fit_mean_face(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `mean_face` gives, from (N, K, 3) labels. It is symmetric, and has their mean pitch."""
    assert IBUG68.mirror is not None
    points = np.concatenate([points[:, :68], points[:, IBUG68.mirror] * (-1, 1, 1)])
    faces, variance = points[:, FIXED], np.ones(len(FIXED))
    for _ in range(_ROUNDS):
        shape = faces.mean(axis=0)
        right, left = shape[FIXED.index(36)], shape[FIXED.index(45)]
        shape = (shape - (right + left) / 2) / (left - right)[0]
        faces = face_forward(points, shape, variance)[0][:, FIXED]
        variance = faces.var(axis=0).mean(axis=1) + 1e-9
    return shape, np.mean([np.cov(axis) for axis in faces.T], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    shape, covariance = fit_mean_face(training_labels(parser.parse_args().labels)["points"])
    rows = np.column_stack([shape.round(4), covariance.round(6)]) + 0.0  # turns -0.0 into 0.0
    with atomic(TABLE) as temporary:
        np.savetxt(temporary, rows, "%g", ",", header="x,y,z, then the covariance with each point")


if __name__ == "__main__":
    main()
