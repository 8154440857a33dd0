"""The exported `pipeline` beside Detector and `follow` beside the Tracker: their accuracy and time."""

import time
from collections.abc import Callable
from itertools import chain
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from benchmarks.accuracy import read_test_sets
from benchmarks.common import parser, read_clips, save, table
from sanlite import Detector, Faces, Tracker
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.evaluation.evaluate import evaluate
from sanlite.evaluation.metrics import nme
from sanlite.formats import read_annotations
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle, open_finder
from sanlite.pipeline.onnx.pipeline import GraphSpec

PARTS = ("accuracy", "time", "follow accuracy", "follow time")
FILES = {
    "pipeline.fp32.onnx": ("fp32", "onnxruntime"),
    "pipeline.int8.onnx": ("int8", "onnxruntime"),
    "pipeline.int8.onnx, portable": ("int8", "portable"),
}
REFERENCE = "Detector, ONNX Runtime fp32"
Predict = Callable[[np.ndarray], Faces]


def open_graph(model: str, part: str, precision: str = "int8", target: str = "onnxruntime") -> Session:
    bundle = open_bundle(model)
    return Session(GraphSpec(bundle, open_finder(None, bundle)).write(part, precision, target), 1)


class Follower:
    """The loop of the examples: `follow` while it has a face, and else `pipeline`."""

    def __init__(self, pipeline: Session, follow: Session) -> None:
        self.pipeline, self.follow, self.faces = pipeline, follow, Faces.empty(68)

    def update(self, image: np.ndarray) -> Faces:
        if len(self.faces):
            self.faces = Faces(*self.follow.run(None, {"image": image, "previous": self.faces.points}))
        if not len(self.faces):
            self.faces = Faces(*self.pipeline.run(None, {"image": image}))
        return self.faces


def as_array(image: Any) -> np.ndarray:
    """`evaluate` passes a photo that is not decoded yet."""
    return image if isinstance(image, np.ndarray) else read_image(image)


def contestants(model: str) -> dict[str, Predict]:
    def graph(precision: str, target: str) -> Predict:
        session = open_graph(model, "pipeline", precision, target)
        return lambda image: Faces(*session.run(None, {"image": as_array(image)}))

    return {
        REFERENCE: Detector(model, "onnxruntime", "cpu", "fp32", threads=1).predict,
        "Detector, ONNX Runtime int8": Detector(model, "onnxruntime", "cpu", "int8", threads=1).predict,
        "Detector, native int8": Detector(model, "native", threads=1).predict,
        **{name: graph(*settings) for name, settings in FILES.items()},
    }


def accuracy(predictors: dict[str, Predict], faces: list[Any]) -> list[dict[str, Any]]:
    errors = {
        name: evaluate(SimpleNamespace(predict=predictors[name]), faces, "finder").errors
        for name in (REFERENCE, *FILES)
    }
    reference, rows = errors[REFERENCE], []
    for name, own in errors.items():
        both = np.isfinite(own) & np.isfinite(reference)
        rows.append(
            {
                "what": name,
                "faces": len(own),
                "found": int(np.isfinite(own).sum()),
                "% of Detector's": 100 * both.sum() / np.isfinite(reference).sum(),
                "NME": own[np.isfinite(own)].mean(),
                "NME less Detector's, same faces": (own[both] - reference[both]).mean(),
            }
        )
    return rows


def timing(predictors: dict[str, Predict], frames: list[np.ndarray]) -> list[dict[str, Any]]:
    """CPU time on one thread. They take turns, twenty frames each, so a change in load meets them all."""
    seconds: dict[str, list[float]] = {name: [] for name in predictors}
    for first in range(0, len(frames), 20):
        for name, predict in predictors.items():
            predict(frames[first])
            for frame in frames[first : first + 20]:
                start = time.process_time()
                predict(frame)
                seconds[name].append(time.process_time() - start)
    medians = {name: 1000 * np.median(values) for name, values in seconds.items()}
    first = next(iter(medians.values()))
    return [{"what": name, "median ms": ms, "ratio": ms / first} for name, ms in medians.items()]


def moving(face: Any, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Frames and true points of a labelled face that sways, rolls and zooms, and jumps in the last frame."""
    image, rng, clip = read_image(face.image), np.random.default_rng(seed), []
    centre, scale = face.points.mean(0), min(120 / np.ptp(face.points, axis=0).max(), 1)
    image = cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA)
    points, centre = (face.points + 0.5) * scale - 0.5, centre * scale
    size, speed = np.ptp(points, axis=0).max(), rng.uniform(-1, 1, 4)
    for step in range(6):
        move = cv2.getRotationMatrix2D(centre.tolist(), 3 * step * speed[0], 1 + 0.02 * step * speed[1])
        move[:, 2] += 160 - centre + size * (0.05 * step * speed[2:] + [0.2 * (step == 5), 0])
        clip.append((cv2.warpAffine(image, move, (320, 320)), cv2.transform(points[None], move)))
    return clip


def follow_accuracy(model: str, faces: list[Any]) -> list[dict[str, Any]]:
    """NME after each clip's first frame, over the frames in which both have the face."""
    detector, sessions = (
        Detector(model, threads=1),
        [open_graph(model, one) for one in ("pipeline", "follow")],
    )
    errors = []
    for seed, face in enumerate(faces):
        followers = Tracker(detector, smooth=False), Follower(*sessions)
        for frame, truth in moving(face, seed):
            found = [one.update(frame).points for one in followers]
            errors.append(
                [min((nme(one[None], truth)[0] for one in points), default=np.inf) for points in found]
            )
    later = np.reshape(errors, (len(faces), -1, 2))[:, 1:]
    has = later < 25  # any further off is another face
    both = has.all(2)
    return [
        {
            "what": name,
            "frames": both.size,
            "with the face": int(has[..., at].sum()),
            "NME": later[both, at].mean(),
            "NME after the jump": later[both[:, -1], -1, at].mean(),
        }
        for at, name in enumerate(("Tracker, unsmoothed", "follow.int8.onnx"))
    ]


def follow_time(model: str, frames: list[np.ndarray]) -> list[dict[str, Any]]:
    pipeline, follow, rows = open_graph(model, "pipeline"), open_graph(model, "follow"), []
    for width, height in ((640, 480), (1280, 720), (1920, 1080)):
        predictors: dict[str, Predict] = {
            "follow.int8.onnx": Follower(pipeline, follow).update,
            "pipeline.int8.onnx": lambda image: Faces(*pipeline.run(None, {"image": image})),
        }
        cut = [cv2.resize(frame[: 640 * height // width], (width, height)) for frame in frames]
        rows += [{"frame": f"{width}x{height}", **row} for row in timing(predictors, cut)]
    return rows


def main() -> None:
    options = parser(__doc__)
    options.add_argument("models", nargs="*", default=["san", "san-tiny"])
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--every", type=int, default=4, help="take every Nth face")
    arguments = options.parse_args()
    data, every = arguments.data, arguments.every
    frames = list(chain(*read_clips(data)))
    measures: dict[str, Callable[[str], list[dict[str, Any]]]] = {
        "accuracy": lambda model: accuracy(contestants(model), list(chain(*read_test_sets(data)))[::every]),
        "time": lambda model: timing(contestants(model), frames),
        "follow accuracy": lambda model: follow_accuracy(
            model, read_annotations(data / "validation")[::every]
        ),
        "follow time": lambda model: follow_time(model, frames),
    }
    tables = {
        part: [{"model": model, **row} for model in arguments.models for row in measures[part](model)]
        for part in arguments.parts
    }
    for title, rows in tables.items():
        print(f"{title}\n\n{table(rows)}\n")
    save("graph", tables)


if __name__ == "__main__":
    main()
