"""Engines are trusted only once they give the CPU's fp32 results on the included portrait."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from sanlite.assets import PORTRAIT, PORTRAIT_BOX, PORTRAIT_EYES
from sanlite.backends.base import Backend, View
from sanlite.backends.peaks import decode_peaks
from sanlite.errors import BackendError
from sanlite.geometry import apply, crop
from sanlite.image import read_image
from sanlite.model.bundle import Bundle
from sanlite.model.kinds import load

#: The mean error allowed. Points and boxes are in percent of the portrait's eye distance, the rest of 1.
LIMITS = {"points": 1.5, "boxes": 8.0, "scores": 10.0, "confidences": 15.0}
_VIEW = View(np.array([[1.6, 0, 0.3], [0, 1.6, 0.3]], np.float32), 320, 320, 320, 320)

#: For names in LIMITS, a row for each run: (runs, ..., 2) for positions, (runs, ..., 1) for the rest.
Results = Mapping[str, np.ndarray]
Run = Callable[[list[str], dict[str, np.ndarray]], list[np.ndarray]]  # as a session's `run`


class SelfCheckError(BackendError):
    """An engine that runs, and gives other results than the CPU."""


def _affines(bundle: Bundle) -> np.ndarray:
    x0, y0, x1, y1 = PORTRAIT_BOX
    x, y, side = (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0
    return bundle.landmarks.crop.affines([(x, y, side, side, 0), (x + 3, y - 2, side + 5, side + 5, 0.1)])


def check_points(engine: Run, reference: Run, bundle: Bundle) -> dict[str, Any]:
    """For an engine from crops to points, beside the same graph on the CPU."""
    affines, size = _affines(bundle), bundle.landmarks.crop.size

    def run(network: Run, image: np.ndarray) -> Results:
        crops = np.stack([crop(image, affine, size, size) for affine in affines])
        points, scores = network(["points", "scores"], {"crops": crops})
        return {"points": apply(affines, points), "scores": scores[..., None]}

    return compare(partial(run, engine), partial(run, reference), read_image(PORTRAIT))


def check_backend(backend: Backend, bundle: Bundle, finder: Bundle) -> dict[str, Any]:
    """Run the finder and two crops, through the backend's own crop and decode."""
    affines = _affines(bundle)
    # One face and many take different profiles of an engine, each with kernels of its own.
    batches = [[0], [1] if backend.one_pass else [1, 0] * 5]

    def run(on: Backend, image: np.ndarray, batches: list[list[int]]) -> dict[str, np.ndarray]:
        located = [on.locate([image] * len(batch), affines[batch]) for batch in batches]
        points, scores, face_logits = map(np.concatenate, zip(*located, strict=True))
        maps = on.find(image, _VIEW)
        best = maps[0].max()
        peaks = decode_peaks(np.clip(maps, -30, 30), np.clip(best, -20, 20) - 2)
        box = max(peaks, key=lambda peak: peak[2])[3:] if peaks else (0, 0, 0, 0)
        logits = np.column_stack([face_logits, np.full(len(points), best)])
        return {
            "points": points,
            "boxes": np.tile(np.reshape(box, (1, 2, 2)) * _VIEW.affine[0, 0], (len(points), 1, 1)),
            "scores": scores[..., None],
            "confidences": 0.5 + 0.5 * np.tanh(logits[..., None] / 2),
        }

    with closing(load(bundle.landmarks.kind.open_cpu)(bundle, finder, "onnxruntime", "fp32", None)) as cpu:

        def reference(image: np.ndarray) -> Results:
            rows = np.concatenate(batches)
            return {name: values[rows] for name, values in run(cpu, image, [[0, 1]]).items()}

        return compare(lambda image: run(backend, image, batches), reference, read_image(PORTRAIT))


def compare(
    engine: Callable[[np.ndarray], Results],
    reference: Callable[[np.ndarray], Results],
    image: np.ndarray,
    eyes: float = PORTRAIT_EYES,
) -> dict[str, Any]:
    """The worst run's mean errors, with their limits. `eyes` is the eye distance in the image's pixels.

    A model that was made for other pictures may be unsure on this one, and then any rounding moves its peaks.
    So the limit is at least twice what faint noise does to the reference itself.
    """
    noisy = (image + np.random.default_rng(0).integers(-2, 3, image.shape)).clip(0, 255).astype(np.uint8)
    got, wanted, shaken = engine(image), reference(image), reference(noisy)

    def error(results: Results, name: str) -> float | None:
        distances = np.linalg.norm(results[name] - wanted[name], axis=-1)
        worst = distances.reshape(len(distances), -1).mean(axis=1).max()
        scale = 100 / eyes if name in ("points", "boxes") else 100
        return round(float(worst * scale), 3) if np.isfinite(worst) else None  # JSON has no NaN

    errors = {name: error(got, name) for name in wanted}
    limits = {name: max(LIMITS[name], 2 * (error(shaken, name) or 0)) for name in wanted}
    off = [name for name, size in errors.items() if size is None or size > limits[name]]
    return {"passed": not off, "off": off, "errors": errors, "limits": limits}


def refuse_if_off(result: Mapping[str, Any], what: str, precision: str) -> None:
    if result["passed"]:
        return
    name = result["off"][0]
    size, unit = result["errors"][name], "% of eye distance" if name in ("points", "boxes") else "%"
    fault = "are not numbers" if size is None else f"are {size:.1f}{unit} from the CPU's fp32"
    finer = {"int8": "precision='fp16', ", "fp16": "precision='fp32', "}.get(precision, "")
    raise SelfCheckError(
        f"{what} failed the self-check: on the included portrait, the {name} {fault} (the limit is "
        f"{result['limits'][name]:.1f}%). Try {finer}another TensorRT release, or backend='torch', and "
        "attach the file from `sanlite doctor --report FILE` to a bug report"
    )
