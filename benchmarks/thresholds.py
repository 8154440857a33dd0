"""What each candidate floor and rejection weight gives on the validation scenes, to choose a bundle's own.

Each row takes the lowest threshold that keeps to the allowed false faces. No test photo is read.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import parser, save, table
from sanlite import Detector
from sanlite.evaluate import CLEAR_FACE
from sanlite.finding import Candidate, sigmoid
from sanlite.formats.wider import Scene, read_wider
from sanlite.geometry import Placement
from sanlite.image import read_image
from sanlite.metrics import average_precision, match_boxes
from sanlite.rejection import Judge
from sanlite.train.data import is_validation

FLOORS = (0.1, 0.2, 0.3, 0.4, 0.5)
WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.5)
FALSE_A_SCENE = 1 / 30
REFERENCE_SIDE = 640  # at which the sizes of faces are counted


class Seen(NamedTuple):
    """Both networks' opinions of a scene's candidates."""

    scene: Scene
    zoom: float
    candidates: list[Candidate]
    face_logits: list[float]
    fitted: list[Placement]
    boxes: list[Sequence[float]]


def look(detector: Detector, scene: Scene) -> Seen:
    frame = read_image(scene.image)
    zoom, candidates = REFERENCE_SIDE / max(frame.shape), detector.candidates(frame, None)
    if not candidates:
        return Seen(scene, zoom, [], [], [], [])
    used = [candidate.placement for candidate in candidates]
    points, _, logits = detector.refine(frame, detector.placer.affines(used))
    fitted = detector.placer.fit(used, points)
    boxes = [detector.placer.face_box(one.box, place) for one, place in zip(candidates, fitted, strict=True)]
    return Seen(scene, zoom, candidates, logits.tolist(), fitted, boxes)


def judged(seen: Seen, floor: float, judge: Judge) -> tuple[np.ndarray, np.ndarray]:
    rows = [index for index, one in enumerate(seen.candidates) if sigmoid(one.logit) > floor]
    candidates, logits, fitted, boxes = ([part[row] for row in rows] for part in seen[2:])
    kept, confidence = judge.choose(candidates, False, logits, fitted)
    return np.array([boxes[index] for index in kept]).reshape(-1, 4) * seen.zoom, np.array(confidence)


def row_for(scenes: Sequence[Seen], floor: float, weight: float) -> dict[str, Any]:
    judge = Judge({"rejection": {"weight": weight, "threshold": 0}}, {}, None)
    labels = [
        (*judged(seen, floor, judge), seen.scene.boxes * seen.zoom, seen.scene.valid) for seen in scenes
    ]
    counted = [match_boxes(*each) for each in labels]
    clear = [match_boxes(*each, min_size=CLEAR_FACE) for each in labels]
    false = np.sort(np.concatenate([[0], *(each.confidence[~each.hit] for each in counted)]))[::-1]
    threshold = false[min(int(FALSE_A_SCENE * len(scenes)), len(false) - 1)]
    found = sum((each.confidence[each.hit] > threshold).sum() for each in clear)
    candidates = [sigmoid(one.logit) > floor for seen in scenes for one in seen.candidates]
    return {
        "floor": floor,
        "weight": weight,
        "threshold": threshold,
        "found from 48 px": found / sum(each.faces for each in clear),
        "AP": average_precision(counted),
        "candidates a scene": sum(candidates) / len(scenes),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("models", nargs="*", default=["san", "san-tiny"])
    given = options.parse_args()
    scenes = [one for one in read_wider(given.data / "scenes/train_bbx_gt.txt") if is_validation(one.image)]
    rows = []
    for model in given.models:
        with Detector(model, device="cpu", min_confidence=0) as detector:
            seen = [look(detector, scene) for scene in scenes]
            name = detector.bundle.meta["name"]
        rows += [{"model": name, **row_for(seen, *setting)} for setting in product(FLOORS, WEIGHTS)]
    print(table(rows))
    save("thresholds", rows)


if __name__ == "__main__":
    main()
