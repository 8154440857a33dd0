"""The face that head pose fits. `python -m sanlite.train.mean_face` writes its table, from open data."""

from functools import cache
from pathlib import Path

import numpy as np

TABLE = Path(__file__).with_suffix(".csv")
# The jaw line is a silhouette, which slides over the face as it turns. Only the chin is a fixed spot.
FIXED = (8, *range(17, 68))


@cache
def mean_face() -> tuple[np.ndarray, np.ndarray]:
    """The (52, 3) places of the `FIXED` points, and their (52, 52) covariance among people and expressions.

    Axes are x right, y down and z away from the camera, in outer eye distances from the middle of the eyes.
    """
    table = np.loadtxt(TABLE, delimiter=",")
    return table[:, :3], table[:, 3:]
