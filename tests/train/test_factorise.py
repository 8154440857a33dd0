import cv2
import numpy as np

from sanlite.analysis.mean_face import MEAN_FACE
from sanlite.train.factorise import FIXED, factorise


def test_depth_is_recovered_from_flat_views():
    # Deeper than the shipped face, so that the answer cannot come from there.
    truth = np.zeros((68, 3))
    truth[list(MEAN_FACE)] = np.array(list(MEAN_FACE.values()))[:, :3] * (1, 1, 1.4)
    random = np.random.default_rng(0)

    def views(count, yaw):
        turns = random.uniform(-1, 1, (count, 3)) * (0.1, yaw, 0.1)
        seen = np.array([(truth @ cv2.Rodrigues(turn)[0].T)[:, :2] for turn in turns])
        return seen * random.uniform(50, 90, (count, 1, 1)) + random.normal(100, 0.3, seen.shape)

    shape, _ = factorise(views(100, 0.4), views(50, 1.4))
    assert np.abs(shape - truth[list(FIXED)]).max() < 0.03
