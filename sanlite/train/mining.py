"""What a face finder sees in the training pictures: its own boxes of true faces, and its mistakes."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sanlite.backends.peaks import decode_peaks
from sanlite.evaluation.metrics import box_sizes
from sanlite.geometry import iou, tight_boxes
from sanlite.pipeline.pipeline import sigmoid
from sanlite.train.bank import Bank, affines, as_pixels
from sanlite.train.data import Face, Photo
from sanlite.train.examples import Row, landmark_boxes

SIDES = (320, 640)  # a finder makes other mistakes at each size
PORTRAIT_SIDE = 160
WEAKEST = 0.05  # the least probability of a peak
SMALLEST_FACE = 12  # pixels; below it a crop shows nothing to learn from
RANDOM_BOXES = 4  # a scene


@torch.no_grad()
def detect(finder: nn.Module, bank: Bank, ids: Tensor, side: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's best peaks, at `side` pixels: boxes (N, most, 4) and probabilities, padded with 0."""
    boxes, scores = np.zeros((len(ids), most, 4), np.float32), np.zeros((len(ids), most), np.float32)
    for start in range(0, len(ids), 32):
        part = ids[start : start + 32]
        long = bank.sizes[part].amax(1, keepdim=True).float().expand(-1, 2)
        transforms = affines((long - 1) / 2, long / side, torch.zeros_like(long[:, 0]), side)
        maps = finder(as_pixels(bank.sample(part, transforms, side))).float().contiguous().cpu().numpy()
        for row, (own, step) in enumerate(zip(maps, (long[:, 0] / side).tolist(), strict=True), start):
            peaks = sorted(decode_peaks(own, math.log(WEAKEST / (1 - WEAKEST))), key=lambda peak: -peak[2])
            for column, (_, _, logit, x, y, width, height) in enumerate(peaks[:most]):
                corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
                boxes[row, column], scores[row, column] = (corners + 0.5) * step - 0.5, sigmoid(logit)
    return boxes, scores


def search_scenes(finder: nn.Module, bank: Bank, ids: Tensor, surest: float) -> list[np.ndarray]:
    """Each scene's candidate boxes at every size, less those of a probability above `surest`."""
    boxes, scores = (
        np.concatenate(parts, axis=1)
        for parts in zip(*(detect(finder, bank, ids, side, 16) for side in SIDES), strict=True)
    )
    return [found[(score > WEAKEST) & (score <= surest)] for found, score in zip(boxes, scores, strict=True)]


def false_boxes(boxes: np.ndarray, photo: Photo) -> np.ndarray:
    """Those that frame no labelled face."""
    return boxes[
        (iou(boxes, photo.boxes).max(axis=1, initial=0) < 0.15) & (box_sizes(boxes) >= SMALLEST_FACE)
    ]


def with_found_boxes(rows: Sequence[Row], finder: nn.Module, device: torch.device) -> list[Row]:
    """Give each face with landmarks the box that the finder puts round it."""
    bank = Bank([row.picture for row in rows], device)
    candidates, _ = detect(finder, bank, torch.arange(len(rows), device=device), PORTRAIT_SIDE, 4)
    result = []
    for row, boxes in zip(rows, candidates, strict=True):
        if row.face.points is not None:
            boxes = (boxes + 0.5 + np.tile(row.origin, 2)) / np.tile(row.scale, 2) - 0.5
            matches = np.flatnonzero(iou(landmark_boxes(boxes), tight_boxes(row.face.points[:1])) > 0.45)
            if len(matches):
                row = dataclasses.replace(row, face=dataclasses.replace(row.face, box=boxes[matches[0]]))
        result.append(row)
    return result


def rejection_rows(
    photos: Sequence[Photo], finder: nn.Module | None, surest: float, device: torch.device
) -> list[Row]:
    """Examples for the face head, as the sources "scene-faces", "background" and a finder's "mistakes"."""
    random = np.random.default_rng(0)
    candidates = [np.zeros((0, 4))] * len(photos)
    if finder is not None:
        bank = Bank([photo.picture for photo in photos], device)
        candidates = search_scenes(finder, bank, torch.arange(len(photos), device=device), surest)
    rows = []
    for photo, found in zip(photos, candidates, strict=True):
        faces = photo.boxes[photo.valid & (box_sizes(photo.boxes) >= SMALLEST_FACE)]
        size = np.array(photo.picture.shape[1::-1])
        centres = random.uniform(0, size, (RANDOM_BOXES, 2))
        halves = size.min() * np.exp(random.uniform(-3.5, -0.8, (RANDOM_BOXES, 1)))
        groups = {
            "scene-faces": np.concatenate([faces, found[iou(found, faces).max(axis=1, initial=0) > 0.5]]),
            "background": false_boxes(np.concatenate([centres - halves, centres + halves], axis=1), photo),
            "mistakes": false_boxes(found, photo),
        }
        rows += [
            Row(name, Face(photo.image, None, None, box), photo.picture, is_face=name == "scene-faces")
            for name, boxes in groups.items()
            for box in boxes
        ]
    return rows
