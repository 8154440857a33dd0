"""Predicting on a large JPEG that is decoded at a half, a quarter or an eighth of its size.

The finder sees the same views as in the full picture. Only a small face costs a second, finer decoding.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sanlite.faces import Faces
from sanlite.geometry import RotatedBox
from sanlite.image.files import Photo, Reduced
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.pipeline import Candidate, FrameCandidates, Pipeline
from sanlite.pipeline.views import plan_views

LEAST_STEP = 0.7  # the decoded pixels that one of a crop must span: this adds 0.01 to the validation NME


def search_photo(
    pipeline: Pipeline, photo: Photo, given: list[Candidate] | None
) -> tuple[Reduced, list[Candidate]]:
    """A frame that is fine enough for the photo's faces, and the candidates in that frame's pixels."""
    if given is not None:
        fine = photo.reduced(_step(pipeline, (one.placement[2:4] for one in given)))
        return fine, [_moved(one, 1, (0, 0), fine) for one in given]
    views, _ = plan_views(photo.height, photo.width, pipeline.min_face, False)
    step = float(views[0].affine[0, 0])
    coarse = photo.reduced(step)
    if coarse.scale == 1:
        return coarse, pipeline.find(coarse.frame)
    step *= coarse.frame.shape[1] / photo.width
    candidates = pipeline.find(coarse.frame, CONSTANTS.smallest_face * step)
    if _step(pipeline, (one.placement[2:4] for one in candidates)) >= 1:
        return coarse, candidates
    # A small candidate is often no face. Decode again only for one that has half the confidence it needs.
    needed = pipeline.min_confidence
    if needed is None:
        needed = (pipeline.model.rejection or pipeline.finder).threshold
    lenient = replace(pipeline, min_confidence=needed / 2)
    (faces,) = lenient.run([FrameCandidates(coarse.frame, candidates, False)])
    fine = photo.reduced(coarse.scale * _step(pipeline, np.ptp(faces.points, axis=1).tolist()))
    return fine, [_moved(one, coarse.scale, coarse.origin, fine) for one in candidates]


def in_full_picture(faces: Faces, reduced: Reduced | None) -> Faces:
    """Move faces that were found in a reduced frame, in place."""
    if reduced and reduced.scale > 1:
        for points in faces.points, faces.boxes.reshape(-1, 2, 2), faces.pupils:
            if points is not None:
                points[:] = points * reduced.scale + reduced.origin
    return faces


def _step(pipeline: Pipeline, sizes: Iterable[Iterable[float]]) -> float:
    """By how much a frame may shrink, if it holds faces of these widths and heights."""
    crop = pipeline.model.crop
    return min((sum(size) / 2 for size in sizes), default=math.inf) * crop.scale / crop.size / LEAST_STEP


def _moved(candidate: Candidate, scale: int, origin: tuple[float, float], to: Reduced) -> Candidate:
    zoom = scale / to.scale
    left, top = ((ours - theirs) / to.scale for ours, theirs in zip(origin, to.origin, strict=True))
    logit, (x0, y0, x1, y1), (x, y, width, height, roll) = candidate
    box = left + zoom * x0, top + zoom * y0, left + zoom * x1, top + zoom * y1
    return Candidate(
        logit, box, RotatedBox(left + zoom * x, top + zoom * y, zoom * width, zoom * height, roll)
    )
