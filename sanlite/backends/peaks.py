"""From the finder's maps to boxes. Prediction and training both decode them here."""

import math

import cv2
import numpy as np

STRIDE = 8  # pixels from one cell of the maps to the next
UNIT = 32  # the maps hold the logarithm of a box's sides over this
_NEIGHBOURS = np.ones((3, 3), np.uint8)

#: The cell's column and row, its logit, and the box's centre x, centre y, width and height in pixels.
Peak = tuple[int, int, float, float, float, float, float]


def decode_peaks(maps: np.ndarray, floor: float) -> list[Peak]:
    """Each local maximum of the logits above `floor`, row by row.

    Several cells fire for one face, so its box is the probability-weighted mean of those round the maximum.
    """
    logits = maps[0]
    tops = (logits >= cv2.dilate(logits, _NEIGHBOURS)) & (logits > floor)
    found = []
    for index in tops.ravel().nonzero()[0].tolist():
        row, column = divmod(index, logits.shape[1])
        top, left = max(row - 1, 0), max(column - 1, 0)
        cells = maps[:, top : row + 2, left : column + 2].transpose(1, 2, 0).tolist()
        best, dx, dy, log_w, _ = cells[row - top][column - left]
        peak_x, peak_y = column + dx, row + dy
        reach = math.exp(log_w)  # a quarter of the face, in cells: further off is the next face's cell
        total = sum_x = sum_y = sum_w = sum_h = 0.0
        for j, line in enumerate(cells, top):
            for i, (logit, dx, dy, log_w, log_h) in enumerate(line, left):
                if logit > floor and abs(i + dx - peak_x) + abs(j + dy - peak_y) < reach:
                    weight = 0.5 + 0.5 * math.tanh(logit / 2)  # the sigmoid
                    total += weight
                    sum_x += weight * (i + dx)
                    sum_y += weight * (j + dy)
                    sum_w += weight * log_w
                    sum_h += weight * log_h
        x, y = STRIDE * sum_x / total + (STRIDE - 1) / 2, STRIDE * sum_y / total + (STRIDE - 1) / 2
        width, height = UNIT * math.exp(sum_w / total), UNIT * math.exp(sum_h / total)
        found.append((column, row, best, x, y, width, height))
    return found
