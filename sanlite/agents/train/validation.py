"""Held-out faces as the search meets them, and its error on them."""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from sanlite.evaluation.metrics import point_errors
from sanlite.train.augment import plain_affines
from sanlite.train.bank import as_pixels, to_crop
from sanlite.train.data import held_out_photos, read_sources
from sanlite.train.examples import Examples, load_rows

MOST_FACES = 256  # all are searched in one batch


class HeldOut(NamedTuple):
    crops: np.ndarray  # (N, S, S, 3) uint8
    truth: np.ndarray  # (N, K, 2) in crop pixels
    visible: np.ndarray

    def errors(self, points: np.ndarray) -> np.ndarray:
        """(N, K) in percent of the eye distance; NaN where a point has no label."""
        return point_errors(points, self.truth, self.visible)


def held_out(examples: Examples, rule: Mapping[str, Any], size: int, loose: bool = False) -> HeldOut:
    """Crops of the tight boxes. With `loose`, every other box is as another face detector might give it."""
    rows = examples.validation[:MOST_FACES]
    boxes = examples.tight[rows].cpu().numpy()
    if loose:
        random, some = np.random.default_rng(0), boxes[1::2]
        sides = some[:, 2:] - some[:, :2]
        centres = some[:, :2] + sides * random.uniform(0.4, 0.6, sides.shape)
        reach = sides * random.uniform(0.85, 1.3, (len(some), 1)) / 2
        some[:] = np.hstack([centres - reach, centres + reach])
    transforms = plain_affines(torch.from_numpy(boxes).to(rows.device), rule, size)
    crops = as_pixels(examples.bank.sample(examples.picture[rows], transforms, size))
    truth = to_crop(transforms, examples.points[rows, 0])
    return HeldOut(*(tensor.cpu().numpy() for tensor in (crops, truth, examples.visible[rows, 0])))


def read_held_out(meta: Mapping[str, Any], data: Path, folder: Path, loose: bool = False) -> HeldOut:
    """The faces that a bundle's training held out of its first source. No other image is read."""
    count, size = meta["landmarks"]["count"], meta["input_size"]
    first = dict(list(meta["training"]["sources"].items())[:1])
    ((name, faces),) = read_sources(first, count, data, folder).items()
    chosen = held_out_photos([face.image for face in faces], np.ones(len(faces), bool))
    examples = Examples(
        load_rows({name: list(compress(faces, chosen))}, 2 * size), count, torch.device("cpu")
    )
    examples.validation = torch.arange(int(chosen.sum()))
    return held_out(examples, meta["crop"], size, loose)
