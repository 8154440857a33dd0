"""Draw the manual's picture: the portrait in four styles, through each generator, and with its landmarks."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.common import ROOT
from benchmarks.unseen_filters import restyle
from sanlite import Detector
from sanlite.analysis.draw import draw
from sanlite.assets import PORTRAIT
from sanlite.faces import Faces
from sanlite.formats.pictures import write_picture
from sanlite.geometry import box_affines, crop, tight_boxes
from sanlite.image import read_image
from sanlite.nets.layers import normalise
from sanlite.nets.load import load_generators
from sanlite.train.filters import STYLES

TILE, GAP, HEADING = 176, 4, 26


def column(title: str, tiles: list[np.ndarray]) -> np.ndarray:
    heading = np.full((HEADING, TILE, 3), 255, np.uint8)
    cv2.putText(heading, title, (2, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (40, 40, 40), 1, cv2.LINE_AA)
    return np.vstack(
        [np.pad(tile, ((0, GAP), (0, GAP), (0, 0)), constant_values=255) for tile in [heading, *tiles]]
    )


def enlarged(pictures: np.ndarray) -> list[np.ndarray]:
    return [cv2.resize(picture, (TILE, TILE), interpolation=cv2.INTER_CUBIC) for picture in pictures]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--model", default="san")
    options.add_argument("--out", type=Path, default=ROOT / "docs" / "images" / "styles.jpg")
    args = options.parse_args()
    photos = [restyle(read_image(PORTRAIT), style) for style in STYLES]
    with Detector(args.model, device="cpu", max_faces=1) as detector:
        found, meta = detector.predict_batch(photos), detector.bundle.meta
    size, box = meta["input_size"], tight_boxes(found[0].points)
    crops = np.stack([crop(photo, box_affines(box, meta["crop"], size)[0], size, size) for photo in photos])
    columns = [column("input", enlarged(crops))]
    generators = load_generators(detector.bundle)
    for title, part in (("generator a", "a"), ("generator b", "b"), ("aggregate", "")):
        output = generators.get_submodule(part)(normalise(torch.from_numpy(crops))) * 128 + 128
        columns.append(
            column(title, enlarged(output.round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()))
        )
    into_tile = cv2.invertAffineTransform(box_affines(box, meta["crop"], TILE)[0])
    drawn = []
    for tile, face in zip(enlarged(crops), found, strict=True):
        points = cv2.transform(face.points, into_tile)
        drawn.append(draw(tile, Faces(points, face.scores, tight_boxes(points), face.confidence)))
    write_picture(args.out, np.hstack([*columns, column("landmarks", drawn)]))


if __name__ == "__main__":
    main()
