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
from sanlite.backends.base import Located
from sanlite.evaluation.evaluate import CLEAR_FACE
from sanlite.evaluation.metrics import average_precision, match_boxes
from sanlite.formats.wider import Scene, read_wider
from sanlite.image import read_image
from sanlite.pipeline.finding import Candidate, sigmoid
from sanlite.pipeline.placing import Placer
from sanlite.pipeline.rejection import Judge
from sanlite.pipeline.sightings import Choice, Sightings
from sanlite.train.data import is_validation

FLOORS = (0.1, 0.2, 0.3, 0.4, 0.5)
WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.5)
FALSE_A_SCENE = 1 / 30
REFERENCE_SIDE = 640  # at which the sizes of faces are counted


class Seen(NamedTuple):
    """A scene's candidates, and both passes of the landmark network over each."""

    scene: Scene
    zoom: float
    placer: Placer
    candidates: list[Candidate]
    passes: list[Located]


def look(detector: Detector, scene: Scene) -> Seen:
    frame, placer = read_image(scene.image), detector.placer
    candidates, passes = detector.candidates(frame, None), []
    if candidates:
        used = [candidate.placement for candidate in candidates]
        first = detector.refine(frame, placer.affines(used))
        passes = [first, detector.refine(frame, placer.affines(placer.fit(used, first.points)))]
    return Seen(scene, REFERENCE_SIDE / max(frame.shape), placer, candidates, passes)


def _part(located: Located, rows: Sequence[int]) -> Located:
    return Located(*(array.take(rows, 0) for array in located))


def judged(seen: Seen, floor: float, judge: Judge) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and confidence that `predict` would give."""
    rows = [index for index, one in enumerate(seen.candidates) if sigmoid(one.logit) > floor]
    if not rows:
        return np.empty((0, 4)), np.empty(0)
    first, second = (_part(each, rows) for each in seen.passes)
    sightings = Sightings([seen.candidates[row] for row in rows], first, seen.placer)
    choice = sightings.judged(Choice(range(len(rows)), given=False), judge)
    if again := sightings.poor([choice]):
        sightings.merge(again, _part(second, again))
    faces = sightings.faces(sightings.judged(choice, judge), None, None)
    return faces.boxes * seen.zoom, faces.confidence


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
