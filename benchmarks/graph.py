"""The one-file pipeline beside Detector: faces found and NME on 300-W, and the time of a call."""

import time
from collections.abc import Callable
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.accuracy import read_test_sets
from benchmarks.common import parser, read_clips, save, table
from sanlite import Detector, Faces
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.evaluation.evaluate import evaluate
from sanlite.model.bundle import open_bundle
from sanlite.pipeline.onnx.pipeline import pipeline_graph

PARTS = ("accuracy", "time")
FILES = {
    "pipeline.fp32.onnx": ("fp32", "onnxruntime"),
    "pipeline.int8.onnx": ("int8", "onnxruntime"),
    "pipeline.int8.onnx, portable": ("int8", "portable"),
}
REFERENCE = "Detector, ONNX Runtime fp32"
Predict = Callable[[np.ndarray], Faces]


def contestants(model: str) -> dict[str, Predict]:
    def graph(precision: str, target: str) -> Predict:
        session = Session(pipeline_graph(open_bundle(model), open_bundle("finder"), precision, target), 1)
        return lambda image: Faces(*session.run(None, {"image": image}))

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
    return [{"what": name, "median ms": ms, "ratio": ms / medians[REFERENCE]} for name, ms in medians.items()]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("models", nargs="*", default=["san", "san-tiny"])
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = options.parse_args()
    tables: dict[str, list[dict[str, Any]]] = {part: [] for part in arguments.parts}
    for model in arguments.models:
        predictors = contestants(model)
        for part, rows in tables.items():
            if part == "accuracy":
                measured = accuracy(predictors, list(chain(*read_test_sets(arguments.data))))
            else:
                measured = timing(predictors, list(chain(*read_clips(arguments.data))))
            rows += [{"model": model, **row} for row in measured]
    for title, rows in tables.items():
        print(f"{title}\n\n{table(rows)}\n")
    save("graph", tables)


if __name__ == "__main__":
    main()
