"""Fitting the shape model to what a trained network gets wrong."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sanlite.files import atomic
from sanlite.pipeline.shape import SHAPE, ShapeModel

log = logging.getLogger(__name__)

RIDGE = 1e-6  # for faces scaled to a norm of 1; chosen on validation faces
ROUNDS = 5
SMALLEST_ERROR = 0.01  # of a point, in the face's radius: below it the loss is squared
LOST = 0.15  # a face's mean error, likewise, from which it says nothing of the usual errors


def fit_shape(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The complex (K, K) matrix that takes (N, K, 2) found points nearest the truth, by mean distance."""
    given, wanted = (points.astype(float) @ [1, 1j] for points in (found, truth))
    count = given.shape[1]
    size = np.linalg.norm(wanted - wanted.mean(1, keepdims=True), axis=1, keepdims=True).clip(min=1e-9)
    shapes, errors = (given - given.mean(1, keepdims=True)) / size, (wanted - given) / size
    radius = count**-0.5
    usual = abs(errors).mean(1) < LOST * radius
    shapes, errors = shapes[usual], errors[usual]
    moves = np.zeros((count, count), complex)
    for point in range(count if len(shapes) else 0):
        for _ in range(ROUNDS):  # least squares, weighted anew each round, tends to the least distance
            weights = 1 / abs(errors[:, point] - shapes @ moves[point]).clip(min=SMALLEST_ERROR * radius)
            weighted = shapes.conj().T * (weights / weights.sum())
            moves[point] = np.linalg.solve(
                weighted @ shapes + RIDGE * np.eye(count), weighted @ errors[:, point]
            )
    return (np.eye(count) + moves - moves.mean(1, keepdims=True)).astype(np.complex64)


def write_if_better(folder: Path, matrix: np.ndarray, validate: Callable[[ShapeModel | None], float]) -> None:
    """Fitted to a few hundred faces, a shape model does harm, so the validation faces decide."""
    before, after = validate(None), validate(ShapeModel(matrix))
    if after < before:
        with atomic(folder / SHAPE) as temporary, temporary.open("wb") as file:
            np.save(file, matrix)
    else:
        log.warning(
            "The shape model is left out: it takes the validation error from %.3g to %.3g."
            " It needs a few thousand faces with every point labelled.",
            before,
            after,
        )
