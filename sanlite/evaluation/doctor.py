"""Trying each backend on this machine, and holding its points against the CPU's."""

import logging
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sanlite import install
from sanlite.assets import PORTRAIT, PORTRAIT_BOX
from sanlite.backends.tensorrt.selfcheck import LIMITS, SelfCheckError
from sanlite.detector import Detector
from sanlite.errors import SanliteError, require
from sanlite.evaluation.latency import measure
from sanlite.evaluation.metrics import MATCH_IOU, nme
from sanlite.geometry import iou, tight_boxes
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle, open_finder
from sanlite.tracking.video import VideoReader, video_writer

TOLERANCE = LIMITS["points"]  # percent of eye distance. Rounding stays far below it.
REFERENCE = ("onnxruntime", "cpu", "fp32")


class Outcome(NamedTuple):
    """`state` is "ok", "unavailable" (it refused to start, and `detail` gives the cure) or "FAILED"."""

    state: str
    detail: str
    points: np.ndarray | None = None
    measured: Mapping[str, Any] = {}  # for the report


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


def refusal(error: SanliteError) -> Outcome:
    return Outcome("FAILED" if isinstance(error, SelfCheckError) else "unavailable", str(error))


def attempt(
    model: str,
    image: Path,
    backend: str,
    device: str,
    precision: str,
    finder: str | None = None,
    seconds: float = 0,
) -> Outcome:
    """The points in the portrait's known box, so that the finder, tried apart, does not move them.

    With `seconds`, whole calls are timed for that long.
    """
    try:
        detector = Detector(model, backend, device, precision, finder=finder)
    except SanliteError as error:
        return refusal(error)
    with detector:
        faces, found = detector.predict(image, PORTRAIT_BOX), detector.predict(image)
        took = detector.backend
        isa = getattr(took, "isa", None)
        measured = {"instruction_set": isa, "self_check": took.self_check}
        if seconds:
            measured["latency"] = measure(detector, read_image(image), 1, None, seconds)
    if not (iou(tight_boxes(found.points), np.array([PORTRAIT_BOX])) >= MATCH_IOU).any():
        return Outcome("FAILED", "it does not find the portrait's face", None, measured)
    detail = f"{took.name} on {took.device} in {took.precision}" + (f" with {isa}" if isa else "")
    return Outcome("ok", detail, faces.points, measured)


def attempt_pipeline(model: str, device: str, finder: str | None) -> Outcome:
    """No Detector opens this engine, so one that was built without a GPU gets its check here."""
    index = int(device.partition(":")[2] or 0)
    try:
        require("onnx", "onnx")
        from sanlite.export.engine import check_built

        bundle = open_bundle(model)
        check = check_built(bundle, open_finder(finder, bundle), index).get("check")
    except SanliteError as error:
        return refusal(error)
    if not check:
        return Outcome("unavailable", "it runs, but the test frame shows no face to check its points on")
    detail = f"{check['errors']['points']:.2f}% of eye distance from the same graph in fp32 on the CPU"
    return Outcome("ok", detail, None, {"self_check": check})


def attempt_video() -> Outcome:
    """Write a few frames of the portrait as H.264, and read them back."""
    try:
        require("av", "video")
    except SanliteError as error:
        return refusal(error)
    written = [read_image(PORTRAIT)[top : top + 128, 160:288].copy() for top in (0, 60, 120)]
    with tempfile.TemporaryDirectory() as folder:
        with video_writer(Path(folder, "clip.mp4"), 25) as write:
            for frame in written:
                write(frame)
        read = [frame for _, frame in VideoReader(Path(folder, "clip.mp4"))]
    if np.shape(read) != np.shape(written) or np.abs(np.subtract(read, written, dtype=int)).mean() > 10:
        return Outcome("FAILED", "H.264 frames are not read as they were written; reinstall the av package")
    return Outcome("ok", f"wrote and decoded {len(read)} frames of H.264")


def attempt_apart(*arguments: Any, run: Callable[..., Outcome] = attempt) -> Outcome:
    """`attempt` in its own process: mismatched CUDA libraries crash, and those of one runtime hide others."""
    # Each line gives its backend's cause, so the warning of a fall to the CPU would only repeat them.
    quiet = logging.getLogger("sanlite.select").setLevel, (logging.ERROR,)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), *quiet) as pool:
        try:
            return pool.submit(run, *arguments).result()
        except BrokenProcessPool:
            return Outcome("FAILED", "it crashed; reinstall its packages, in versions made for this driver")
        except Exception as error:
            return Outcome("FAILED", f"{type(error).__name__}: {error}")


def compare(outcome: Outcome, reference: Outcome) -> Outcome:
    if outcome.points is None or reference.points is None:
        return outcome
    distance = float(nme(outcome.points, reference.points)[0])
    detail = f"{outcome.detail}, {distance:.2f}% of eye distance from the reference"
    measured = {"parity_percent": distance if np.isfinite(distance) else None, **outcome.measured}
    if distance <= TOLERANCE:
        return Outcome("ok", detail, None, measured)
    return Outcome(
        "FAILED", f"{detail}; try precision='fp32', and report it with --report FILE", None, measured
    )
