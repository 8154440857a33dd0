import math

import numpy as np

from sanlite.backends.peaks import decode_peaks


def fire(maps, column, row, logit, x, y, width, height):
    offsets = (x - 3.5) / 8 - column, (y - 3.5) / 8 - row
    maps[:, row, column] = logit, *offsets, math.log(width / 32), math.log(height / 32)


def quiet_maps(rows, columns):
    return np.full((5, rows, columns), -9, np.float32)


def test_a_box_is_the_weighted_mean_of_the_cells_that_agree():
    maps = quiet_maps(8, 8)
    fire(maps, 3, 3, math.log(4), 28, 28, 32, 32)  # probability 0.8
    fire(maps, 4, 3, -math.log(4), 33, 28, 32, 32)  # 0.2
    fire(maps, 2, 3, 0, 4, 28, 32, 32)  # the next face's
    fire(maps, 0, 0, 1, 2, 2, 16, 20)
    expected = [(0, 0, 1, 2, 2, 16, 20), (3, 3, math.log(4), 29, 28, 32, 32)]
    np.testing.assert_allclose(decode_peaks(maps, -3), expected, atol=1e-4)
