"""Trying each backend on this machine, and holding its points against the CPU's."""

import multiprocessing
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sanlite import install
from sanlite.detector import Detector
from sanlite.errors import SanliteError
from sanlite.evaluation.metrics import MATCH_IOU, nme
from sanlite.geometry import iou, tight_boxes

#: Mean distance from the CPU's fp32 points, in percent of eye distance. Rounding stays far below it.
TOLERANCE = 1.5
REFERENCE = ("onnxruntime", "cpu", "fp32")
PORTRAIT_BOX = (179.0, 87.0, 271.0, 177.0)


class Outcome(NamedTuple):
    """`state` is "ok", "unavailable" (it refused to start, and `detail` gives the cure) or "FAILED"."""

    state: str
    detail: str
    points: np.ndarray | None = None


def clashes(installed: Mapping[str, str]) -> Iterator[str]:
    """Packages that write the same files, which `pip check` does not notice, or that outdate the driver."""
    if "onnxruntime" in installed and "onnxruntime-gpu" in installed:
        cure = install.onnxruntime_gpu_cure()
        yield f"onnxruntime and onnxruntime-gpu overwrite each other's files; {cure}"
    opencv = [name for name in installed if name.startswith("opencv-")]
    if len(opencv) > 1:
        cure = install.pip("uninstall", "-y", *opencv)
        if not install.TEGRA_RELEASE.exists():  # there JetPack's own is the one to keep
            cure += " && " + install.pip("install", "opencv-python-headless")
        yield f"{' and '.join(opencv)} overwrite each other's files. To keep one, run: {cure}"
    if fault := install.driver_fault("cuda", "nvidia", "tensorrt"):
        yield fault


def attempt(
    model: str, image: Path, backend: str, device: str, precision: str, finder: str | None = None
) -> Outcome:
    """The points in the portrait's known box, so that the finder, tried apart, does not move them."""
    try:
        detector = Detector(model, backend, device, precision, finder=finder)
    except SanliteError as error:
        return Outcome("unavailable", str(error))
    with detector:
        faces, found = detector.predict(image, PORTRAIT_BOX), detector.predict(image)
    if not (iou(tight_boxes(found.points), np.array([PORTRAIT_BOX])) >= MATCH_IOU).any():
        return Outcome("FAILED", "it does not find the portrait's face")
    took = detector.backend
    return Outcome("ok", f"{took.name} on {took.device} in {took.precision}", faces.points)


def attempt_apart(
    model: str, image: Path, backend: str, device: str, precision: str, finder: str | None = None
) -> Outcome:
    """`attempt` in its own process: mismatched CUDA libraries crash, and those of one runtime hide others."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(attempt, model, image, backend, device, precision, finder).result()
        except BrokenProcessPool:
            return Outcome("FAILED", "it crashed; reinstall its packages, in versions made for this driver")
        except Exception as error:
            return Outcome("FAILED", f"{type(error).__name__}: {error}")


def compare(outcome: Outcome, reference: Outcome) -> Outcome:
    if outcome.points is None or reference.points is None:
        return outcome
    distance = float(nme(outcome.points, reference.points)[0])
    detail = f"{outcome.detail}, {distance:.2f}% of eye distance from the reference"
    if distance <= TOLERANCE:
        return Outcome("ok", detail)
    return Outcome("FAILED", f"{detail}; try precision='fp32', and report it with this output")
