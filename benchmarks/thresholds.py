"""What each candidate floor and rejection weight gives on the validation scenes, to choose a bundle's own.

Each row takes the lowest threshold that keeps to the allowed false faces. No test photo is read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import parser, save, table
from sanlite import Detector
from sanlite.backends.base import Backend, Located
from sanlite.evaluation.evaluate import CLEAR_FACE
from sanlite.evaluation.metrics import average_precision, match_boxes
from sanlite.formats.wider import Scene, read_wider
from sanlite.image import load_image, read_image
from sanlite.model.description import Rejection
from sanlite.pipeline.pipeline import Candidate, FrameCandidates, Pipeline, sigmoid
from sanlite.train.data import is_validation

FLOORS = (0.1, 0.2, 0.3, 0.35, 0.4, 0.5)
WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.5)
FALSE_A_SCENE = 1 / 30
REFERENCE_SIDE = 640  # at which the sizes of faces are counted


class Replay(Backend):
    """Remembers the landmark network's answers for one frame, so that a setting seldom costs a pass."""

    find = warmup = close = None

    def __init__(self, backend: Backend, frame: Any) -> None:
        self.backend, self.frame = backend, frame
        self.answers: dict[bytes, Located] = {}

    def locate(self, frames: Any, affines: np.ndarray, landmarks: Any = None) -> Located:
        for affine in affines:
            if affine.tobytes() not in self.answers:
                self.answers[affine.tobytes()] = self.backend.locate([self.frame], affine[None])
        rows = [self.answers[affine.tobytes()] for affine in affines]
        return Located(*map(np.concatenate, zip(*rows, strict=True)))


class Recorded(NamedTuple):
    """A scene's candidates, and a pipeline that remembers its passes over them."""

    scene: Scene
    zoom: float
    candidates: list[Candidate]
    pipeline: Pipeline


def record(detector: Detector, scene: Scene) -> Recorded:
    frame = load_image(read_image(scene.image))
    pipeline = replace(detector.pipeline, backend=Replay(detector.backend, frame))
    return Recorded(scene, REFERENCE_SIDE / max(frame.shape[:2]), detector.pipeline.find(frame), pipeline)


def predicted(seen: Recorded, floor: float, weight: float) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and confidence that `predict` would give, with no threshold."""
    pipeline = replace(seen.pipeline, model=seen.pipeline.model._replace(rejection=Rejection(weight, 0)))
    (faces,) = pipeline.run(
        [FrameCandidates(None, [one for one in seen.candidates if sigmoid(one.logit) > floor], False)]
    )
    return faces.boxes * seen.zoom, faces.confidence


def row_for(scenes: Sequence[Recorded], floor: float, weight: float) -> dict[str, Any]:
    labels = [
        (*predicted(seen, floor, weight), seen.scene.boxes * seen.zoom, seen.scene.valid) for seen in scenes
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
    options.add_argument("--scenes", default="scenes/train_bbx_gt.txt", help="under the data folder")
    given = options.parse_args()
    scenes = [one for one in read_wider(given.data / given.scenes) if is_validation(one.image)]
    rows = []
    for model in given.models:
        with Detector(model, device="cpu", min_confidence=0) as detector:
            seen = [record(detector, scene) for scene in scenes]
            name = detector.bundle.name
            rows += [{"model": name, **row_for(seen, *setting)} for setting in product(FLOORS, WEIGHTS)]
    print(table(rows))
    save("thresholds", rows)


if __name__ == "__main__":
    main()
