"""The rigid face that head pose fits. `python -m sanlite.train.factorise` writes its table.

Each row is a point of the 68: x right, y down and z away from the camera, in outer eye distances from the
middle of the eyes, then its weight in the fit.
"""

from pathlib import Path

import numpy as np

TABLE = Path(__file__).with_suffix(".csv")
MEAN_FACE = {int(point): tuple(row) for point, *row in np.loadtxt(TABLE, delimiter=",").tolist()}
